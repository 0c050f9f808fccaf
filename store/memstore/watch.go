package memstore

import (
	"time"

	"github.com/kasket-go/kasket/internal/watch"
	"github.com/kasket-go/kasket/store"
)

// A watched key is not read, so it would look unused. Its watch ends sooner when eviction is near.
const longestWatch, crowdedWatch = time.Minute, time.Second

// Watch is for kasket's own use. It watches the keys of some finished reads, if they still have the same
// values, and appends them to room. A key that expires is not noticed, so the watch may be trusted only for life.
func (s *Store) Watch(reads []store.Op, room []watch.Key) (w watch.Watch, life time.Duration) {
	w, life = watch.Watch{Counts: &s.items.changes, Keys: room}, longestWatch
	if s.items.isCrowded() {
		life = crowdedWatch
	}
	now := s.clock.now()
	for i := range reads {
		slot, check := s.items.hash(reads[i].Key)
		w.Keys = append(w.Keys, s.items.changes.Key(slot))
		entry, _ := s.items.cache.GetEntryQuietly(slot)
		if !entry.Value.answers(check, now) || entry.Value.value != reads[i].Value {
			return watch.Watch{}, 0
		}
		life = min(life, entry.Value.deadline-now)
	}
	return w, life
}

// Lend is for kasket's own use. It takes an eighth of the store's memory away from its
// keys, to keep rows decoded in, until giveBack is called. Several borrowers get less and less.
func (s *Store) Lend() (bytes int64, giveBack func()) {
	return s.items.lend()
}
