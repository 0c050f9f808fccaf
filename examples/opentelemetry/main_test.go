package main

import (
	"context"
	"log"
)

func Example() {
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
	// Output:
	// span create
	//   cache_invalidate
	//     db.collection.name="posts"
	// span show
	//   cache_miss
	//     db.collection.name="posts"
	//     kasket.index="slug"
	//   cache_fill
	//     db.collection.name="posts"
	//     kasket.index="slug"
	// span show again
	//   cache_hit
	//     db.collection.name="posts"
	//     kasket.index="slug"
	// span search
	//   cache_bypass
	//     db.collection.name="posts"
	//     kasket.reason="no index: fix every column of a declared index by = or IN, or declare one with HasKasketOn"
	// metric kasket.event.duration
	//   db.collection.name="posts" kasket.kind="cache_bypass" kasket.reason="no index" count=1
	//   db.collection.name="posts" kasket.kind="cache_fill" count=1
	//   db.collection.name="posts" kasket.kind="cache_hit" count=1
	//   db.collection.name="posts" kasket.kind="cache_invalidate" count=1
	//   db.collection.name="posts" kasket.kind="cache_miss" count=1
}
