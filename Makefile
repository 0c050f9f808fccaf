GOLANGCI_LINT ?= go run github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.15.0
# A pattern for go test -bench, such as BENCH=Goals/Redis.
BENCH ?= .

# "./..." stops at the edge of a module, so each module of go.work is named.
PACKAGES = ./... ./cmd/kasket/... ./examples/... ./follow/mysqlfollow/... ./follow/pgfollow/... ./kasketprom/... ./test/...
# Go's test cache cannot see a change in the servers, hence -count=1. Many tests
# wait on leases, so more run at once than there are cores.
GO_TEST = go test -count=1 -parallel 16 -timeout 30m

.PHONY: test test-newest test-oldest test-sqlite-drivers lint bench soak pin

# The three parts share one set of servers, and all run even if one fails.
test:
	scripts/with-servers $(MAKE) --keep-going test-newest test-oldest test-sqlite-drivers

# Every module, on the newest dependencies, which test/go.mod brings into the workspace.
test-newest:
	scripts/with-servers $(GO_TEST) -race $(PACKAGES)

# The core tests, on the oldest dependencies that the library and kasketprom allow.
test-oldest:
	GOWORK=off $(GO_TEST) ./...
	scripts/with-servers scripts/with-oldest $(GO_TEST) ./test/api ./test/buildcache ./test/stores/... ./test/kasketprom

# The differential test, on the two SQLite drivers that the other tests do not use.
test-sqlite-drivers:
	$(GO_TEST) -tags mattn -run 'Random/sqlite' ./test/difftest
	$(GO_TEST) -tags glebarez -run 'Random/sqlite' ./test/difftest

lint:
	go vet $(PACKAGES)
	go vet -tags mattn ./test/testenv
	go vet -tags glebarez ./test/testenv
	$(GOLANGCI_LINT) run $(PACKAGES)

bench:
	scripts/with-servers go test -run '^$$' -bench '$(BENCH)' -benchtime 1x -timeout 60m -p 1 ./test/bench ./test/follow

soak:
	KASKET_SOAK=1 scripts/with-servers go test -count=1 -run Soak -timeout 60m -v -p 1 ./test/faulttest ./test/follow

# Run this after the last commit that changes the library, and commit the result.
pin:
	scripts/pin
