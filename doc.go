// Package kasket is a GORM plugin that caches finds on your tables' indexes,
// and invalidates them when rows are saved. Your queries need no change.
//
//	type Post struct {
//		ID     int64
//		Slug   string `kasket:"index"`
//		BlogID int64  `kasket:"index:feed"` // a shared name makes a composite index
//		State  string `kasket:"index:feed"`
//	}
//
//	cache := kasket.Plugin(kasket.Config{}, &Post{})
//	err := db.Use(cache)
//	defer cache.Close()
//
// # The promise
//
// A query gives the same rows, error, RowsAffected and hook calls as without the
// plugin; where SQL leaves the order of a lookup open, it is by primary key. Once
// a write through GORM has returned, no process reads the older value. With the
// store down, slow or full, reads and writes keep working.
//
// # Declaring
//
// List the models, or pass [AllTables]. A query on one table is cached if it fixes
// every column of an index by = or IN, whatever else it adds. Primary keys, database
// indexes and foreign keys count; tags, [Model] and [Table] add others. Reads in a
// transaction, with a lock or with a join go to the database. A [Declaration] can also
// limit the cached columns, set a TTL, keep a table in each process, or load it ahead.
//
// A model with the method
//
//	KasketCacheable() bool
//
// keeps a row out of the cache, and every result that holds it, by returning
// false. The method sees the row as stored, before AfterFind.
//
// # Queries and computed values
//
// [Bypass], [Refresh] and [ExpiresIn] are clauses for one query. [Fetch] caches
// any value until a row that went into it changes. A [Finder] is the fastest read.
//
// # Several processes
//
// Processes agree through one small table, kasket_control, which db.Use creates.
// They need a shared [Config.Store] to cache the tables that they write: see
// the packages under store. Every process that writes to the database must have
// the plugin, even if it declares nothing.
//
// # Writes outside GORM
//
// They are seen within the TTL, or 2 seconds with [Config.Follow]. [Cache.Dirty] keeps
// the promise for one. [Cache.Invalidate] and [Cache.Flush] expire rows afterwards.
//
// # Seeing it work
//
// db.Debug marks hits. [Config.OnEvent] reports each [Event], [Cache.Stats]
// counts them, and [Cache.Status] describes the store and the tables.
// [Cache.Advice] says which queries are not cached and what would cache them.
// [Config.VerifyRate] compares a sample of hits with the database.
package kasket
