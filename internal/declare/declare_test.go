package declare_test

import (
	"context"
	"reflect"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm/schema"

	"github.com/kasket-go/kasket/internal/catalog"
	"github.com/kasket-go/kasket/internal/declare"
	"github.com/kasket-go/kasket/internal/reason"
	"github.com/kasket-go/kasket/internal/rowset"
	"github.com/kasket-go/kasket/internal/sqltext"
	"github.com/kasket-go/kasket/internal/tasks"
)

// host stands in for GORM and its logger.
type host struct {
	schemas sync.Map
	logged  map[string]string
}

func (h *host) Parse(model any) (*schema.Schema, error) {
	return schema.Parse(model, &h.schemas, schema.NamingStrategy{})
}

func (*host) ColumnName(field string) string { return schema.NamingStrategy{}.ColumnName("", field) }

func (*host) Indexes(*schema.Schema) [][]string { return nil }

func (*host) Decode(context.Context, *schema.Schema, rowset.Result, []string) (reflect.Value, bool) {
	return reflect.Value{}, false
}

func (h *host) Warn(key, message string)            { h.logged[key] = message }
func (h *host) Misdeclared(table string, err error) { h.logged[table] = err.Error() }

func newSet(t *testing.T, specs ...declare.Spec) (*declare.Set, *host) {
	h := &host{logged: map[string]string{}}
	s, err := declare.NewSet(specs, h, h)
	require.NoError(t, err)
	return s, h
}

func table(name string, columns ...string) *catalog.Table {
	t := &catalog.Table{Name: sqltext.Name{Schema: "main", Table: name}}
	for _, column := range columns {
		t.Columns = append(t.Columns, &catalog.Column{Name: column})
	}
	t.PrimaryKey = t.Columns[:1]
	return t
}

type post struct {
	ID     int64
	State  string `kasket:"index:feed"`
	BlogID int64  `kasket:"index; index:feed"`
	Title  string
}

func TestTheSpellingsOfATag(t *testing.T) {
	const index, none, malformed = "an index", "no index", "malformed"
	for tag, want := range map[reflect.StructTag]string{
		`kasket:"index"`: index, `json:"s",kasket:"index"`: index, `json:"s";KASKET:"Index,"`: index,
		`json:"s"kasket:"index"`: index, ` kasket : " index " `: index, `json:s kasket="index:a"`: index,
		`gorm:"comment:kasket:\"index\""`: none, `notkasket:"index"`: none, `json:"kasket"`: none,
		`kasket:index`: malformed, `kasket:"index`: malformed, `kasket:""`: malformed, `kasket:"index:"`: malformed,
	} {
		model := reflect.New(reflect.StructOf([]reflect.StructField{{
			Name: "A", Type: reflect.TypeFor[int](), Tag: tag,
		}}))
		h := new(host)
		s, err := declare.NewSet([]declare.Spec{{Model: model.Interface()}}, h, h)
		if want == malformed {
			require.ErrorContains(t, err, malformed, tag)
			continue
		}
		require.NoError(t, err, tag)
		require.Equal(t, want == index, len(s.Listed()[0].Spec.Indexes) == 1, tag)
	}
}

func TestDeclarationsOfOneTableAddUp(t *testing.T) {
	s, _ := newSet(t,
		declare.Spec{Model: &post{}, TTL: time.Hour, Columns: []string{"Title", "State"}},
		declare.Spec{Table: "POSTS", TTL: time.Minute, Columns: []string{"title"}, Whole: true},
		declare.Spec{Table: "posts", Indexes: [][]string{{"BlogID"}, {"to_come"}}})
	posts := table("posts", "id", "state", "blog_id", "title")
	bound := s.Bind(posts, nil)
	require.Same(t, bound, s.Bind(posts, nil))
	require.Equal(t, []string{`["id"]`, `["blog_id","state"]`, `["blog_id"]`, `[]`}, s.IndexNames(posts, nil))
	require.Equal(t, []string{"blog_id", "state"}, catalog.Names(bound.Indexes[1].Columns))
	require.Equal(t, time.Minute, bound.Policy.TTL)
	require.Equal(t, []string{"id", "title"}, bound.Selectable())
	require.False(t, bound.MaySelect(posts.Column("state")))
	require.True(t, bound.MayFilter(posts.Column("state")))
	require.Contains(t, s.IndexNames(table("posts", "id", "to_come"), nil), `["to_come"]`)
}

func TestTagsDeclareOnlyThroughTheirModel(t *testing.T) {
	s, h := newSet(t)
	model, err := h.Parse(&post{})
	require.NoError(t, err)
	require.True(t, s.Declares(sqltext.Name{Table: "archive"}, model))
	require.False(t, s.Declares(sqltext.Name{Table: "posts"}, nil))
	require.False(t, s.Declares(sqltext.Name{Table: "kasket_control"}, model))
	require.Nil(t, s.IndexNames(table("posts", "id"), nil))
}

func TestWhatIsMissingIsLoggedOnlyAfterMigrationsHaveHadTheirTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, h := newSet(t, declare.Spec{Model: &post{}}, declare.Spec{Table: "psots"},
			declare.Spec{Table: "tags", Indexes: [][]string{{"nome"}}}, declare.Spec{Table: "of_tenants"})
		tables := map[string]*catalog.Table{}
		resolve := func(name sqltext.Name) (*catalog.Table, *reason.Reason) {
			if found := tables[name.Table]; found != nil {
				return found, nil
			}
			return nil, reason.NoTable
		}
		group := tasks.New()
		known := func(sqltext.Name) (*catalog.Table, *reason.Reason) { return nil, reason.NoTable }
		tables["posts"], tables["tags"] = table("posts", "id", "state", "blog_id"), table("tags", "id", "name")
		s.Bind(tables["tags"], nil)
		s.Bind(table("of_tenants", "id"), nil)
		require.Empty(t, h.logged)
		s.Watch(group, known, func(context.Context, *declare.Declared) declare.Resolver { return resolve })
		time.Sleep(time.Minute)
		group.Close()
		require.Equal(t, map[string]string{
			"missing psots": `Table("psots"): there is still no table "psots"; ` +
				`correct the name, or run its migration`,
			"missing tags nome": `Table("tags"): there is no column "nome"; the columns are id, name`,
		}, h.logged)
	})
}

func TestAnExceptionThatNamesNoTableIsLogged(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, h := newSet(t, declare.Spec{All: true, Except: []declare.Spec{{Table: "sesions"}, {Table: "logs"}}})
		resolve := func(name sqltext.Name) (*catalog.Table, *reason.Reason) {
			if name.Table == "logs" {
				return table("logs", "id"), nil
			}
			return nil, reason.NoTable
		}
		group := tasks.New()
		s.Watch(group, resolve, func(context.Context, *declare.Declared) declare.Resolver { return resolve })
		time.Sleep(time.Minute)
		group.Close()
		require.Len(t, h.logged, 1)
		require.Contains(t, h.logged["missing exception sesions"], `there is no table "sesions"`)
	})
}
