GOLANGCI_LINT ?= go run github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.15.0
# A pattern for go test -bench, such as BENCH=Goals/Redis.
BENCH ?= .

.PHONY: test lint bench soak

# Go's test cache cannot see a change in the servers, hence -count=1. Many tests
# wait on leases, so more run at once than there are cores.
test:
	scripts/with-servers go test -race -count=1 -parallel 16 -timeout 30m ./...

lint:
	go vet ./...
	$(GOLANGCI_LINT) run ./...

bench:
	scripts/with-servers go test -run '^$$' -bench '$(BENCH)' -benchtime 1x -timeout 60m ./test/bench

soak:
	KASKET_SOAK=1 scripts/with-servers go test -count=1 -run Soak -timeout 60m -v ./test/faulttest
