// Package gormx is the one place that leans on how GORM works inside, beyond what
// it documents. Those assumptions are checked at db.Use, and where one fails a
// slower, safe path takes over.
package gormx
