package fetch_test

import (
	"errors"
	"reflect"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kasket-go/kasket/internal/clock"
	"github.com/kasket-go/kasket/internal/control"
	"github.com/kasket-go/kasket/internal/fetch"
	"github.com/kasket-go/kasket/internal/guard"
	"github.com/kasket-go/kasket/internal/read"
	"github.com/kasket-go/kasket/internal/read/readtest"
	"github.com/kasket-go/kasket/internal/reason"
)

type fixture struct {
	t       *testing.T
	db      *readtest.Database
	reader  *read.Reader
	fetcher *fetch.Fetcher
	codecs  fetch.Codecs
	loads   map[string]int
}

type load func(*fetch.Recorder) (string, error)

func newFixture(t *testing.T) *fixture {
	db := readtest.New(t)
	return &fixture{
		t: t, db: db, loads: map[string]int{},
		reader: read.NewReader(db.Config, db, db), fetcher: fetch.NewFetcher(db.Config, db),
	}
}

func (f *fixture) fetch(enclosing *fetch.Recorder, key string, compute load) (value string, err error) {
	call := &fetch.Call{Key: key, Began: clock.Now(), Enclosing: enclosing, Dest: reflect.ValueOf(&value).Elem()}
	call.Codec, err = f.codecs.Of(call.Dest.Type())
	require.NoError(f.t, err)
	call.Load = func(r *fetch.Recorder) (err error) {
		f.loads[key]++
		value, err = compute(r)
		return err
	}
	err = f.fetcher.Fetch(f.t.Context(), call, guard.NewDigest([]byte(key)))
	return value, err
}

// title reads the row through the cache.
func (f *fixture) title(r *fetch.Recorder) (string, error) {
	q := f.db.Query(f.db.Statement("SELECT * FROM posts WHERE id = ?"), readtest.Catalog("main"))
	q.Depend = true
	f.reader.Read(f.t.Context(), q)
	r.Record(f.fetcher, &q.Outcome)
	return f.db.Title, nil
}

// expect fetches a value that encloses another, and checks how often it has been computed.
func (f *fixture) expect(inner load, want string, loads int) {
	f.t.Helper()
	got, err := f.fetch(nil, "outer", func(r *fetch.Recorder) (string, error) {
		value, _ := f.fetch(r, "inner", inner)
		return value, nil
	})
	require.NoError(f.t, err)
	require.Equal(f.t, want, got)
	require.Equal(f.t, loads, f.loads["outer"])
}

func TestAValueEndsWithTheRowsOfTheValuesInsideIt(t *testing.T) {
	f := newFixture(t)
	_, err := f.fetch(nil, "inner", f.title)
	require.NoError(t, err)
	f.expect(f.title, "old", 1)
	f.expect(f.title, "old", 1)
	require.Equal(t, 1, f.loads["inner"])
	f.db.Write("new")()
	f.expect(f.title, "new", 2)
	f.db.TableEpoch += 2
	f.expect(f.title, "new", 3)
	f.expect(f.title, "new", 3)
}

func TestAValueLivesNoLongerThanTheEntryThatItRead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		_, _ = f.title(nil)
		time.Sleep(readtest.TTL * 3 / 4)
		f.expect(f.title, "old", 1)
		f.db.Title = "written unseen"
		time.Sleep(readtest.TTL / 8)
		f.expect(f.title, "old", 1)
		time.Sleep(readtest.TTL/8 + time.Minute)
		f.expect(f.title, "written unseen", 2)
	})
}

func TestWhatSpoilsAValueSpoilsThoseAroundIt(t *testing.T) {
	for label, spoil := range map[string]func(*fixture, *fetch.Recorder) error{
		"failed": func(*fixture, *fetch.Recorder) error { return errors.New("oops") },
		"wrote": func(_ *fixture, r *fetch.Recorder) error {
			r.Spoil(reason.Wrote)
			return nil
		},
		"raced": func(f *fixture, r *fetch.Recorder) error {
			defer f.db.Write("new")()
			_, err := f.title(r)
			return err
		},
		"other database": func(f *fixture, r *fetch.Recorder) error {
			_, err := newFixture(f.t).title(r)
			return err
		},
		"recursive": func(f *fixture, r *fetch.Recorder) error {
			_, err := f.fetch(r, "inner", f.title)
			return err
		},
	} {
		t.Run(label, func(t *testing.T) {
			f := newFixture(t)
			inner := func(r *fetch.Recorder) (string, error) { return "value", spoil(f, r) }
			f.expect(inner, "value", 1)
			f.expect(inner, "value", 2)
			require.GreaterOrEqual(t, f.db.Config.Monitor.Counts()[control.ComputedName].Bypasses[label], int64(4))
		})
	}
}

func TestAStoresErrorEndsAFetchOnlyUnderStrict(t *testing.T) {
	f := newFixture(t)
	f.db.StoreErr = errors.New("down")
	f.expect(f.title, "old", 1)
	f.db.Config.Strict = true
	_, err := f.fetch(nil, "strict", f.title)
	require.ErrorIs(t, err, f.db.StoreErr)
	require.Zero(t, f.loads["strict"])
}
