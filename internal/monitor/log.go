package monitor

import (
	"sync"

	"github.com/zeebo/xxh3"
)

// maxWarnings bounds both the memory and the log.
const maxWarnings = 4096

type logOnce struct {
	mu     sync.Mutex
	output func(message string)
	// seen holds the hashes of the keys that have been logged.
	seen map[uint64]bool
}

// LogTo sets where warnings go. Until then they are dropped.
func (m *Monitor) LogTo(output func(message string)) {
	m.log.mu.Lock()
	defer m.log.mu.Unlock()
	m.log.output = output
}

// Warn logs a message, unless one with the same key has been logged.
func (m *Monitor) Warn(key, message string) { m.log.write(key, message) }

func (l *logOnce) write(key, message string) (first bool) {
	hash := xxh3.HashString(key)
	l.mu.Lock()
	output := l.output
	if output == nil || l.seen[hash] || len(l.seen) >= maxWarnings {
		l.mu.Unlock()
		return false
	}
	if l.seen == nil {
		l.seen = map[uint64]bool{}
	}
	l.seen[hash] = true
	if len(l.seen) == maxWarnings {
		message += " (there have been too many warnings, so this is the last)"
	}
	l.mu.Unlock()
	output(message)
	return true
}
