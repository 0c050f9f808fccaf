module github.com/kasket-go/kasket

go 1.26.0

// These are minimums, kept low so that adopting kasket upgrades little.
// "make test-oldest" tests them.
require (
	github.com/google/uuid v1.3.0
	github.com/maypok86/otter/v2 v2.4.0
	github.com/redis/rueidis v1.0.69
	github.com/sony/gobreaker/v2 v2.4.0
	github.com/stretchr/testify v1.12.1
	github.com/vmihailenco/msgpack/v5 v5.4.1
	github.com/zeebo/xxh3 v1.0.2
	go.uber.org/goleak v1.3.0
	gorm.io/gorm v1.30.0
)

require (
	github.com/jinzhu/inflection v1.0.0 // indirect
	github.com/jinzhu/now v1.1.5 // indirect
	github.com/klauspost/cpuid/v2 v2.0.9 // indirect
	github.com/vmihailenco/tagparser/v2 v2.0.0 // indirect
	go.yaml.in/yaml/v3 v3.0.5 // indirect
	golang.org/x/sys v0.34.0 // indirect
	golang.org/x/text v0.23.0 // indirect
)
