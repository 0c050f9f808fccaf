package faulttest

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kasket-go/kasket"
)

func TestFlushReachesEveryProcessBeforeItReturns(t *testing.T) {
	play(t, func(s *scene) {
		reader, operator := s.pair(item(1))
		for _, tables := range [][]string{nil, {"items"}} {
			require.NoError(s, bump(reader.Plain, 1))
			require.NoError(s, operator.Cache.Flush(s.Context(), tables...))
			s.settle(item(1), reader, operator)
		}
	})
}

func TestPauseStopsEveryProcessUntilResume(t *testing.T) {
	play(t, func(s *scene) {
		reader, operator := s.pair(item(1))
		require.NoError(s, operator.Cache.Pause(s.Context()))
		late := s.join()
		for range 4 {
			require.NoError(s, bump(reader.Plain, 1))
			reader.Bypass("paused", item(1))
			late.Bypass("paused", item(1))
			time.Sleep(settleTime / 2)
		}
		require.Empty(s, reader.row().Owner, "nobody claims while paused")
		require.NoError(s, operator.Cache.Resume(s.Context()))
		s.settle(item(1), reader, operator, late)
	})
}

func TestAfterCloseTheNextProcessCachesAtOnce(t *testing.T) {
	play(t, func(s *scene) {
		first := s.joinPrivately()
		first.Warm(item(1))
		require.NoError(s, first.Cache.Close())
		next := s.joinPrivately()
		next.Miss(item(1))
	})
}

func TestAWriteAfterCloseSeesTheClaimsOfTheNextProcess(t *testing.T) {
	play(t, func(s *scene) {
		first := s.joinWith(kasket.Config{}, &Item{})
		first.Warm(item(1))
		require.NoError(s, first.Cache.Close())
		next := s.join()
		next.Miss(shelf(0))
		first.bump(1)
		s.settle(shelf(0), next)
	})
}

func TestCloseDoesNotHandOverWhileAWriteIsUnderWay(t *testing.T) {
	play(t, func(s *scene) {
		first := s.joinPrivately()
		w := first.startBump(1)
		require.NoError(s, first.Cache.Close())
		next := s.joinPrivately()
		next.Same(item(1))
		w.commitAndHang()
		s.settle(item(1), next)
	})
}

func TestTheLastProcessOfAFleetBecomesAlone(t *testing.T) {
	play(t, func(s *scene) {
		last, gone := s.pair(item(1))
		s.elapse(3*settleTime, item(1), last, gone)
		require.False(s, last.status().Alone)
		s.elapse(2*settleTime+3*viewTTL, item(1), last)
		require.True(s, last.status().Alone)
		last.cutOff()
		require.Zero(s, timed(func() { last.bump(1) }))
	})
}
