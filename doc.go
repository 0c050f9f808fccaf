// Package kasket is a GORM plugin that caches finds on declared indexes.
package kasket
