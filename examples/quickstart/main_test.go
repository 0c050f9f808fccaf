package main

func Example() {
	main()
	// Output:
	// 1. The first read misses.
	//    database: SELECT * FROM `posts` WHERE slug = 'hello' ORDER BY `posts`.`id` LIMIT 1
	//    title:    Hello
	// 2. The second is a hit.
	//    database: (no query)
	//    title:    Hello
	// 3. A save invalidates the row.
	//    database: UPDATE `posts` SET `slug`='hello',`title`='Hello again' WHERE `id` = 1
	// 4. The next read is fresh.
	//    database: SELECT * FROM `posts` WHERE slug = 'hello' ORDER BY `posts`.`id` LIMIT 1
	//    title:    Hello again
	// hits: 1, misses: 2
}
