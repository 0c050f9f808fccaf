package control

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"gorm.io/gorm"

	"github.com/kasket-go/kasket/internal/clock"
)

// A follower expires what the database's log of changes shows. It tells readers two things:
//
//   - Its [Beat] is in the column "indexes" of the process row, which every poll returns. A beat
//     leaves the rev alone. So a process that swaps the row may put an older beat back, which is still true.
//   - Its [Roster] has a row of its own, which nobody claims, and which seldom changes.
//
// Builds that know of neither ignore both.
const (
	// MaxLag is how far a follower may be behind while readers go on.
	MaxLag = 2 * time.Second
	// followerTrust allows for a slow clock.
	followerTrust = MaxLag * 95 / 100

	beatFormat = "follower %d %d %d %q"
	rosterRow  = TableName + " follower"
)

// Beat is how far a follower has come.
type Beat struct {
	// Term names one stream of changes, which has no gap. It is never zero.
	Term int64
	// Count makes each beat differ from the last.
	Count int64
	// CaughtUp is a time on the database's clock, in Unix milliseconds. All that had committed by then has expired.
	CaughtUp int64
	// Leader names the process, for people.
	Leader string
}

// String returns the beat as the control table holds it.
func (b Beat) String() string { return fmt.Sprintf(beatFormat, b.Term, b.Count, b.CaughtUp, b.Leader) }

func beatOf(process *Row) Beat {
	for _, line := range process.Lines {
		var b Beat
		if _, err := fmt.Sscanf(line, beatFormat, &b.Term, &b.Count, &b.CaughtUp, &b.Leader); err == nil {
			return b
		}
	}
	return Beat{}
}

// Roster says which tables one stream shows.
type Roster struct {
	Term int64 `json:"term"`
	// Tables is keyed by the name of a row. That of a table with no name stands for the rest of its schema.
	Tables map[string]Standing `json:"tables"`
}

// Standing is whether a table is followed.
type Standing struct {
	// Salt is zero unless it is. It is mixed into the epoch of the table's entries, and is new
	// after any gap. So no entry from before a gap is used, and none outlives the following.
	Salt int64 `json:"salt,omitempty"`
	// WhyNot says what to change, if it is not.
	WhyNot string `json:"whyNot,omitempty"`
}

// Following is what a view knows of the follower.
type Following struct {
	// Beat is zero unless the database has a follower, alive or not.
	Beat Beat
	// Roster may be of another term, and is then void.
	Roster Roster

	// polled is when the poll of the beat began, and caughtUp is Beat.CaughtUp on this process's clock.
	polled, caughtUp clock.Instant
	// row holds the roster. It is nil if there is none.
	row *Row
}

// IsOn reports whether a follower has run, and has not been turned off.
func (f *Following) IsOn() bool { return f.Beat.Term != 0 }

// Lag returns how far the follower was behind at the poll, if it has ever caught up.
func (f *Following) Lag() (lag time.Duration, known bool) {
	return f.polled.Sub(f.caughtUp), f.IsOn() && f.caughtUp != longAgo
}

// KeepsUp reports whether all has expired that committed MaxLag before a read began.
func (f *Following) KeepsUp(began clock.Instant) bool {
	return f.IsOn() && began.Sub(f.caughtUp) < followerTrust
}

// Standing returns that of a row, unless the follower has yet to look at the table.
func (f *Following) Standing(row string) (s Standing, decided bool) {
	switch {
	case !f.IsOn() || row == ComputedRow:
		return Standing{}, true
	case f.Roster.Term != f.Beat.Term:
		return Standing{}, false
	}
	if s, decided = f.Roster.Tables[row]; !decided {
		s, decided = f.Roster.Tables[row[:strings.LastIndex(row, ".")+1]]
	}
	return s, decided
}

// Describe tells an operator whether a row is followed, and if the database has a follower, why not.
func (f *Following) Describe(row string) (followed bool, whyNot string) {
	standing, decided := f.Standing(row)
	if !decided {
		return false, "the follower has not looked at it yet"
	}
	return standing.Salt != 0, standing.WhyNot
}

// after returns what is known of the follower after a reading. The beat and the roster
// come from one query, so the roster is never the older of the two.
func (f Following) after(r *reading, replaces bool) Following {
	if r.extent == oneRow {
		return f
	}
	if r.began >= f.polled {
		f.Beat = beatOf(r.process)
		f.polled = r.began
		f.caughtUp = longAgo
		// A beat from the future shows that the database's clock has been set back.
		if age := r.process.readAt - f.Beat.CaughtUp; f.Beat.CaughtUp != 0 && age >= 0 {
			f.caughtUp = r.began.Add(-time.Duration(age) * time.Millisecond)
		}
	}
	isNewer := r.roster != nil && (f.row == nil || r.roster.Rev > f.row.Rev)
	if r.extent == allRows && (replaces || isNewer) {
		f.row = r.roster
		f.Roster = rosterOf(r.roster)
	}
	return f
}

func rosterOf(row *Row) (roster Roster) {
	if row == nil || len(row.Lines) != 1 || json.Unmarshal([]byte(row.Lines[0]), &roster) != nil {
		return Roster{}
	}
	return roster
}

func (f *Following) checksum() int64 {
	if f.row == nil {
		return 0
	}
	return f.row.checksum()
}

// Now returns the time on the database's clock, in Unix milliseconds.
func (t *SQL) Now(ctx context.Context, conn gorm.ConnPool) (now int64, err error) {
	err = conn.QueryRowContext(ctx, "SELECT "+t.server.now).Scan(&now)
	return now, err
}

var errNoProcessRow = errors.New("the row of the processes is gone")

// SetBeat replaces the beat.
func (t *SQL) SetBeat(ctx context.Context, conn gorm.ConnPool, beat Beat) error {
	b := t.builder().Text("UPDATE ", t.name, " SET indexes = ").Arg(beat.String()).Text(" WHERE name = ''")
	found, err := t.exec(ctx, conn, b)
	if err == nil && !found {
		return failed(errNoProcessRow)
	}
	return err
}

// SetRoster replaces the roster.
func (t *SQL) SetRoster(ctx context.Context, conn gorm.ConnPool, roster Roster) error {
	if err := t.Swap(ctx, conn, &Row{Name: rosterRow, Epoch: newEpoch(), Rev: 1}); err != nil {
		return err
	}
	text, _ := json.Marshal(roster) // numbers and strings always encode
	b := t.builder().Text("UPDATE ", t.name, " SET rev = rev + 1, indexes = ").Arg(string(text))
	_, err := t.exec(ctx, conn, b.Text(" WHERE name = ").Arg(rosterRow))
	return err
}

// EndFollowing removes the beat, so that readers no longer wait for a follower.
func (t *SQL) EndFollowing(ctx context.Context, conn gorm.ConnPool) error {
	// The rev keeps a swap from putting the beat back. An odd step would be an announcement.
	_, err := t.exec(ctx, conn, t.builder().Text("UPDATE ", t.name, " SET rev = rev + 2, indexes = '' WHERE name = ''"))
	return err
}

// CheckRights fails unless conn may read and write the table. It changes nothing.
func (t *SQL) CheckRights(ctx context.Context, conn gorm.ConnPool) error {
	for _, statement := range []string{
		"UPDATE " + t.name + " SET rev = rev WHERE 1 = 0",
		"INSERT INTO " + t.name + " (" + columns + ") SELECT " + columns + " FROM " + t.name + " WHERE 1 = 0",
	} {
		if _, err := conn.ExecContext(ctx, statement); err != nil {
			return failed(err)
		}
	}
	return nil
}

// GrantSQL returns the statement that gives a user those rights.
func (t *SQL) GrantSQL(user string) string {
	return "GRANT SELECT, INSERT, UPDATE ON " + t.name + " TO " + user + ";"
}
