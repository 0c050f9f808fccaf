package mysqlfollow

import (
	"slices"
	"strings"
	"sync/atomic"

	"github.com/kasket-go/kasket/follow"
)

// schemas knows which of the server's schemas matter: those of the wanted tables.
// kasket caches no table into which a foreign key cascades from another schema.
type schemas struct {
	// watched holds their names in lower case, sorted. It is nil until the first call of watch.
	watched atomic.Pointer[[]string]
}

// watch returns the schemas as the tables spell them.
func (s *schemas) watch(tables []follow.Table) (names []string) {
	for _, t := range tables {
		names = append(names, t.Schema)
	}
	slices.Sort(names)
	names = slices.Compact(names)
	lower := make([]string, len(names))
	for i, name := range names {
		lower[i] = strings.ToLower(name)
	}
	slices.Sort(lower)
	s.watched.Store(&lower)
	return names
}

func (s *schemas) names() []string {
	if watched := s.watched.Load(); watched != nil {
		return *watched
	}
	return nil
}

func (s *schemas) isWatched(schema string) bool {
	_, found := slices.BinarySearch(s.names(), strings.ToLower(schema))
	return found
}

func (s *schemas) areMentioned(sql string) bool {
	sql = strings.ToLower(sql)
	return slices.ContainsFunc(s.names(), func(name string) bool { return strings.Contains(sql, name) })
}
