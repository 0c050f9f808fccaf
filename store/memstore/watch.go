package memstore

import (
	"time"

	"github.com/kasket-go/kasket/internal/watch"
	"github.com/kasket-go/kasket/store"
)

// A watched key is not read, so it would look unused. Its watch ends sooner when eviction is near.
const longestWatch, crowdedWatch = time.Minute, time.Second

// Watch is for kasket's own use. It fails unless the keys of some finished
// reads still have the same values. The result's keys are appended to room.
func (s *Store) Watch(reads []store.Op, room []watch.Key) (w watch.Watch, ok bool) {
	w = watch.Watch{Counts: &s.items.changes, Keys: room, Life: longestWatch}
	if s.items.isCrowded() {
		w.Life = crowdedWatch
	}
	now := s.clock.now()
	for i := range reads {
		slot, check := s.items.hash(reads[i].Key)
		w.Keys = append(w.Keys, s.items.changes.Key(slot))
		entry, _ := s.items.cache.GetEntryQuietly(slot)
		if !entry.Value.answers(check, now) || entry.Value.value != reads[i].Value {
			return watch.Watch{}, false
		}
		w.Life = min(w.Life, entry.Value.deadline-now)
	}
	return w, true
}
