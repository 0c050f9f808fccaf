package faulttest

import (
	"net/rpc"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kasket-go/kasket/test/apptest"
	"github.com/kasket-go/kasket/test/testenv"
)

func onlyWrites(s *spec) { s.Readers = 0 }

// spring starts a worker, and has it write into a trap.
func (f *fleet) spring(trap Trap, changes ...func(*spec)) (*member, *rpc.Call) {
	m := f.start(append(changes, onlyWrites)...)
	f.drop(m)
	return m, m.client.Go("Worker.WriteInto", trap, new(bool), nil)
}

func (f *fleet) version(id int64) int64 {
	var item Item
	require.NoError(f, f.plain.Take(&item, id).Error)
	return item.Version
}

// The write never returned, yet readers must follow the database, or the row would be stale at rest.
func TestKillingAWriterAroundItsCommitLeavesNothingStale(t *testing.T) {
	eitherWay(t, func(t *testing.T, set func(*fleet) *fleet) {
		each(t, servers, func(t *testing.T, kind string) {
			f, _ := onRedis(t, kind)
			f.inDoubt = 1
			set(f).start()
			f.awaitHits()
			f.run(faultTime) // caches every item
			kill := func(id int64, at string, want int64, changes ...func(*spec)) {
				_, call := f.spring(Trap{id, at, syscall.SIGKILL}, changes...)
				require.Error(t, (<-call.Done).Error)
				require.Equal(t, want, f.version(id))
				if changes != nil {
					time.Sleep(viewTTL) // which the writer would have waited
				}
				raise(&f.ledger.items[id].returned, want)
				f.run(time.Second)
			}
			kill(1, updated, 0)
			kill(5, apptest.Commit, 0)
			kill(9, apptest.Committed, 1)
			f.run(faultTime)
			kill(13, apptest.Committed, 1, func(s *spec) { s.Store = "" }) // it cannot reach the store
			f.awaitHits()
			f.setWriting(true, f.members...)
			f.awaitHits()
			f.finish()
		})
	})
}

func TestAWriterThatIsStoppedForLongerThanItsFenceLeavesNothingStale(t *testing.T) {
	eitherWay(t, func(t *testing.T, set func(*fleet) *fleet) {
		t.Parallel()
		for at, kind := range map[string]string{apptest.Commit: testenv.Postgres, apptest.Committed: testenv.MySQL} {
			t.Run(at, func(t *testing.T) {
				f, _ := onRedis(t, kind)
				set(f).start()
				f.awaitHits()
				writer, call := f.spring(Trap{1, at, syscall.SIGSTOP})
				var status syscall.WaitStatus
				_, err := syscall.Wait4(writer.cmd.Process.Pid, &status, syscall.WUNTRACED, nil)
				require.NoError(t, err)
				f.run(fenceTime + faultTime)
				f.signal(writer, syscall.SIGCONT)
				require.NoError(t, (<-call.Done).Error)
				f.run(faultTime)
				f.awaitHits()
				f.finish()
			})
		}
	})
}

// The others forget the stopped process, and it wakes with a full cache and an old view.
func TestAReaderThatIsStoppedAndContinuedServesNothingStale(t *testing.T) {
	t.Parallel()
	f := newFleet(t, testenv.NewDatabase(t, testenv.Postgres), "")
	sleeper := f.start()
	f.awaitHits()
	f.run(faultTime)
	writer := f.start()
	f.signal(sleeper, syscall.SIGSTOP)
	f.drop(sleeper)
	f.setWriting(true, writer)
	f.awaitHits() // takes being alone, or every write would revoke
	f.signal(sleeper, syscall.SIGCONT)
	f.members = append(f.members, sleeper)
	f.run(faultTime)
	f.finish()
}
