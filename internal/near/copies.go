package near

import (
	"strings"
	"time"

	"github.com/maypok86/otter/v2"

	"github.com/kasket-go/kasket/internal/clock"
	"github.com/kasket-go/kasket/internal/watch"
)

const (
	// MaxBytes bounds the memory of one cache's copies. With its decoded rows that makes 256 MiB.
	MaxBytes = 224 << 20
	// longestLife bounds the harm of a fault that no rule covers, such as a dead writer's commit after its fence.
	longestLife = time.Minute
)

// Key names an entry.
type Key struct {
	Table  Table
	Digest [16]byte
}

// Copy is an entry in this process's memory. It does not change once it is kept.
type Copy struct {
	Body  string
	Stamp Stamp
	Marks []Mark
	// Epoch is that of the entry's table. Sources holds the others that it was computed from.
	Epoch   int64
	Sources []Source

	until clock.Instant
}

// Source is a table, by its name in the control table, at one epoch.
type Source struct {
	Table string
	Epoch int64
}

// Copies is the memory for copies. When it is full, those that are used least make room.
type Copies struct{ cache *otter.Cache[place, *Copy] }

// place keeps logs apart, because each has its own stamps.
type place struct {
	log *Log
	key Key
}

// NewCopies returns room for about that many bytes.
func NewCopies(maxBytes uint64) *Copies {
	const overhead, sourceSize = 256, 64
	return &Copies{otter.Must(&otter.Options[place, *Copy]{
		MaximumWeight: maxBytes,
		Weigher: func(_ place, c *Copy) uint32 {
			return uint32(overhead + len(c.Body) + markSize*cap(c.Marks) + sourceSize*len(c.Sources))
		},
		Executor: func(task func()) { task() }, // or otter would start goroutines
	})}
}

// Find returns an entry's copy of the given epoch, or nil. Only [Terms.Confirm] tells whether it may be used.
func (l *Log) Find(key Key, epoch int64, now clock.Instant) *Copy {
	c, found := l.config.Copies.cache.GetIfPresent(place{l, key})
	if !found || c.Epoch != epoch || now >= c.until {
		return nil
	}
	return c
}

// Keep keeps a copy for at most ttl. One that is still good and has the same body stays instead.
func (l *Log) Keep(key Key, c Copy, ttl time.Duration) {
	now := clock.Now()
	if old := l.Find(key, c.Epoch, now); old != nil && old.Body == c.Body {
		if len(c.Sources) == 0 && l.marks.spare([]*Copy{old}) {
			return
		}
		c.Body = old.Body // what has been decoded from it stays in use
	} else {
		c.Body = strings.Clone(c.Body) // it may be a part of something larger
	}
	c.until = now.Add(min(ttl, longestLife))
	l.config.Copies.cache.Set(place{l, key}, &c)
}

// Watch returns a watch that holds until the copy is ended, and when the copy expires. Its keys are appended to room.
func (l *Log) Watch(c *Copy, room []watch.Key) (w watch.Watch, until clock.Instant) {
	w = watch.Watch{Counts: &l.marks.changes, Keys: room}
	for _, mark := range c.Marks {
		w.Keys = append(w.Keys, w.Counts.Key(uint64(mark)))
	}
	if !l.marks.spare([]*Copy{c}) {
		return watch.Watch{}, 0
	}
	return w, c.until
}
