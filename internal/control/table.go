package control

import (
	"context"

	"gorm.io/gorm"
)

// Table is where the rows are kept. Its methods run on conn, outside any
// transaction unless they say otherwise.
type Table interface {
	// Load returns the process row and the checksum of the others. It returns those too, unless
	// their checksum is known already.
	Load(ctx context.Context, conn gorm.ConnPool, known int64) (rows []*Row, checksum int64, err error)
	// LoadOne returns the process row and the named one.
	LoadOne(ctx context.Context, conn gorm.ConnPool, name string) ([]*Row, error)
	// Swap stores next if the row is at the rev before it, or inserts it at rev 1.
	// Losing the race is not an error.
	Swap(ctx context.Context, conn gorm.ConnPool, next *Row) error
	// Revoke closes a row and clears its claim, and reports whether the row exists.
	Revoke(ctx context.Context, conn gorm.ConnPool, name string, strikes int) (bool, error)
	// RevokeAll revokes every row that has a claim.
	RevokeAll(ctx context.Context, conn gorm.ConnPool) error
	// RevokeIn revokes inside tx, unless the row is at exceptRev, and reports whether it did.
	// It gives up rather than cost the transaction. After an error tx must not be committed.
	RevokeIn(ctx context.Context, tx gorm.ConnPool, name string, strikes int, exceptRev int64) (bool, error)
	// Announce tells other processes to check the catalog, by raising the rev of the process row.
	Announce(ctx context.Context, conn gorm.ConnPool) error
	// SetPaused changes the Paused of the process row.
	SetPaused(ctx context.Context, conn gorm.ConnPool, paused bool) error
}

// noChecksum is that of no table, so Load returns every row.
const noChecksum = -1
