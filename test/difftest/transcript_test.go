package difftest_test

import (
	"context"
	"fmt"
	"strings"
	"time"

	"gorm.io/gorm"
	"gorm.io/gorm/logger"
)

// transcript is a logger that keeps statements for a failure's message.
type transcript struct {
	logger.Interface
	strings.Builder
}

func (t *transcript) on(db *gorm.DB) *gorm.DB {
	t.Interface = logger.Discard
	return db.Session(&gorm.Session{Logger: t})
}

func (t *transcript) Trace(_ context.Context, _ time.Time, statement func() (string, int64), err error) {
	sql, rows := statement()
	fmt.Fprintf(t, "%s -- %d rows, error %v\n", sql, rows, err)
}

func explain(read operation, db *gorm.DB) string {
	t := new(transcript)
	read.run(t.on(db))
	return t.String()
}
