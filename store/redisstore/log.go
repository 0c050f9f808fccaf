package redisstore

import (
	"cmp"
	"slices"
	"strings"

	"github.com/redis/rueidis"

	"github.com/kasket-go/kasket/store"
)

// A log is a stream, whose entries have one field.
const (
	recordField = "r"
	// A stream keeps about logLength records, of which one read gets at most tailLength.
	logLength, tailLength = "1024", "256"
)

func appendCommands(build rueidis.Builder, op *store.Op) []rueidis.Completed {
	return []rueidis.Completed{
		build.Arbitrary("XADD", op.Key, "MAXLEN", "~", logLength, "*", recordField, op.Value).Build(),
		build.Pexpire().Key(op.Key).Milliseconds(max(op.TTL.Milliseconds(), 1)).Build(),
	}
}

func tailCommand(build rueidis.Builder, op *store.Op) rueidis.Completed {
	return build.Arbitrary("XREVRANGE", op.Key, "+", cmp.Or(op.Old, "-"), "COUNT", tailLength).Build()
}

func (r *replyReader) readTail(op *store.Op) error {
	newestFirst, err := r.next().AsXRangeSlices()
	if err != nil {
		return errMalformedReply
	}
	var joined strings.Builder
	op.Old = ""
	for _, entry := range slices.Backward(newestFirst) {
		if len(entry.FieldValues) != 1 {
			return errMalformedReply
		}
		joined.WriteString(entry.FieldValues[0].Value)
		op.Old = entry.ID
	}
	op.Value = joined.String()
	return nil
}
