// Package near tests the copies that Local keeps in front of a store with logs. Most tests force
// one race under a fake clock, with a store in memory. Those in redis_test.go use real servers.
package near
