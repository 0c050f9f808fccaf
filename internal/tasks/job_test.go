package tasks_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kasket-go/kasket/internal/tasks"
)

// slowJob returns a job whose rounds take a second and end with err, and the count of those begun.
func slowJob(t *testing.T, err error) (job *tasks.Job, rounds *int) {
	group, rounds := tasks.New(), new(int)
	t.Cleanup(group.Close)
	return &tasks.Job{Group: group, Timeout: time.Minute, Rest: time.Minute, Work: func(ctx context.Context) error {
		*rounds++
		tasks.Sleep(ctx, time.Second)
		return err
	}}, rounds
}

func TestOnlyTheFirstCallersWaitForASlowRound(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const patience = 50 * time.Millisecond
		job, rounds := slowJob(t, nil)
		began := time.Now()
		for range 10 {
			job.Ask(t.Context(), tasks.Background).Wait(t.Context(), patience)
		}
		synctest.Wait()
		require.Equal(t, patience, time.Since(began))
		require.Equal(t, 1, *rounds)
	})
}

func TestAskingAnewGetsOneFurtherRound(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		job, rounds := slowJob(t, nil)
		job.Ask(t.Context(), tasks.Background)
		job.AskAnew(t.Context(), tasks.Background)
		job.AskAnew(t.Context(), tasks.Background).Wait(t.Context(), time.Hour)
		require.Equal(t, 2, *rounds)
	})
}

func TestAJobRestsAfterAFailure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		job, rounds := slowJob(t, errors.New("down"))
		job.Ask(t.Context(), tasks.Here)
		require.Nil(t, job.Ask(t.Context(), tasks.Here))
		time.Sleep(job.Rest)
		job.Ask(t.Context(), tasks.Here)
		require.Equal(t, 2, *rounds)
	})
}
