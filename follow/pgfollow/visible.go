package pgfollow

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"time"
)

// AwaitVisible is needed because a commit is streamed once it is in the WAL. Queries see it only
// a moment later, or when a synchronous standby has answered.
func (s *stream) AwaitVisible(ctx context.Context, xids []uint32) error {
	const longestPause = 20 * time.Millisecond
	for pause := 100 * time.Microsecond; len(xids) > 0; pause = min(2*pause, longestPause) {
		var text string
		if err := s.db.QueryRowContext(ctx, "SELECT txid_current_snapshot()::text").Scan(&text); err != nil {
			return err
		}
		current, err := parseSnapshot(text)
		if err != nil || !slices.ContainsFunc(xids, current.hides) {
			return err
		}
		time.Sleep(pause)
	}
	return nil
}

// snapshot is what a query would see. Its XIDs have lost their upper halves, as those of the stream have.
type snapshot struct {
	// next follows the last transaction that has ended.
	next    uint32
	running []uint32
}

// parseSnapshot reads "xmin:xmax:running,running".
func parseSnapshot(text string) (s snapshot, err error) {
	_, text, _ = strings.Cut(text, ":")
	for i, field := range strings.FieldsFunc(text, func(r rune) bool { return r == ':' || r == ',' }) {
		xid, err := strconv.ParseUint(field, 10, 64)
		if err != nil {
			return s, err
		}
		if i == 0 {
			s.next = uint32(xid)
		} else {
			s.running = append(s.running, uint32(xid))
		}
	}
	return s, nil
}

// hides compares in a circle, because XIDs wrap around.
func (s snapshot) hides(xid uint32) bool {
	return int32(xid-s.next) >= 0 || slices.Contains(s.running, xid)
}
