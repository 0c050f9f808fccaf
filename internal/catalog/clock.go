package catalog

import (
	"fmt"
	"time"

	"github.com/kasket-go/kasket/internal/clock"
)

const (
	// SteadySeconds is how far a survey looks back and ahead for a change of the session's offset from UTC.
	SteadySeconds = 6 * 60 * 60
	// clockTrust is how long a reading is used. Surveys come more often while there are reads.
	clockTrust = 5 * time.Second
)

// Present is the time on the database's clock. The zero value says that it is not known.
type Present struct {
	// Earliest and Latest enclose it, in seconds since 1970.
	Earliest, Latest int64
	// Offset is how many seconds the session's wall clock is ahead of UTC.
	Offset int64
	// Steady is set if the offset is the same from SteadySeconds ago until as many ahead.
	Steady bool
}

// reading is what the database's clock showed at some moment from asked to answered.
type reading struct {
	shown           Present
	asked, answered clock.Instant
	// settings are those of the connection, and include its time zone.
	settings string
}

// noteClock keeps the clock of a survey that began at asked. The text has the seconds since 1970, the
// offset, and how far the wall clock moves from SteadySeconds ago until as many ahead. SQLite gives none.
func (c *Catalog) noteClock(text string, session *Session, asked clock.Instant) {
	var seconds, offset, moved int64
	if _, err := fmt.Sscan(text, &seconds, &offset, &moved); err != nil {
		return
	}
	shown := Present{Earliest: seconds, Latest: seconds + 1, Offset: offset, Steady: moved == 2*SteadySeconds}
	c.clock.Store(&reading{shown: shown, asked: asked, answered: clock.Now(), settings: session.Settings})
}

// Present returns what the database's clock shows now, going by the last survey.
func (c *Catalog) Present() Present {
	if c.contents == nil {
		return Present{} // it has only a Session
	}
	last := c.clock.Load()
	now := clock.Now()
	if last == nil || last.settings != c.Settings || now.Sub(last.asked) > clockTrust {
		return Present{}
	}
	present := last.shown
	present.Earliest += int64(now.Sub(last.answered) / time.Second)
	present.Latest += int64(now.Sub(last.asked)/time.Second) + 1
	return present
}
