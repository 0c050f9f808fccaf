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
type transcript struct{ text strings.Builder }

func (t *transcript) on(db *gorm.DB) *gorm.DB { return db.Session(&gorm.Session{Logger: t}) }

func (t *transcript) String() string { return t.text.String() }

func (t *transcript) LogMode(logger.LogLevel) logger.Interface { return t }
func (*transcript) Info(context.Context, string, ...any)       {}
func (*transcript) Warn(context.Context, string, ...any)       {}
func (*transcript) Error(context.Context, string, ...any)      {}

func (t *transcript) Trace(_ context.Context, _ time.Time, statement func() (string, int64), err error) {
	sql, rows := statement()
	fmt.Fprintf(&t.text, "%q: %d rows, error %v\n", sql, rows, err)
}

func explain(read operation, db *gorm.DB) string {
	t := new(transcript)
	read.run(t.on(db))
	return t.String()
}
