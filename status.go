package kasket

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/kasket-go/kasket/internal/control"
	"github.com/kasket-go/kasket/internal/guard"
	"github.com/kasket-go/kasket/internal/warm"
	"github.com/kasket-go/kasket/store"
)

// Status is the state of the store and of the tables.
type Status struct {
	// Nodes lists the store's servers.
	Nodes []store.Node
	// Tables lists, by name, those that are declared or that any process has cached.
	// Under dbresolver a name that several databases have is that of the first.
	Tables []TableStatus
	// Paused is set from Pause to Resume.
	Paused bool
	// Alone is set if no other process uses kasket on the database.
	Alone bool
	// Follower is nil unless this process has Config.Follow, or the database has a follower.
	Follower *FollowerStatus
}

// TableStatus is the state of one table.
type TableStatus struct {
	Name string
	// State is one of:
	//   - "caching": reads may hit;
	//   - "caching in several stores": they may, but each write makes it "settling";
	//   - "settling": processes are agreeing on who caches it, which takes about 10 seconds;
	//   - "idle": nobody has read it since it was declared or flushed;
	//   - "paused".
	State string
	// Indexes lists those that any process reads, each as its sorted columns
	// separated by commas. "*" stands for any query on a whole table.
	Indexes []string
	// Whole is empty unless the table is declared with WholeTable. Then it is
	// "loading", "loaded" or "too big".
	Whole string
	// Followed is set if a follower sees all changes of the table. Where the database
	// has a follower that does not, NotFollowed says why, and what to change.
	Followed    bool
	NotFollowed string
}

// Status asks the store and the database. If the database fails, the nodes are still returned.
func (c *Cache) Status(ctx context.Context) (Status, error) {
	if !c.running.Load() {
		return Status{}, ErrNotInUse
	}
	status := Status{Nodes: c.nodes(ctx, c.reads.config.Stores.Shared), Alone: true}
	listed := map[string]bool{}
	for _, d := range c.databases.All() {
		if err := d.PollNow(ctx); err != nil {
			return status, fmt.Errorf("kasket: %w", err)
		}
		view := d.Member.View()
		status.Paused = status.Paused || view.Paused
		status.Alone = status.Alone && view.Alone
		for row := range view.Tables {
			if name := control.DisplayName(row); !listed[name] {
				listed[name] = true
				status.Tables = append(status.Tables, tableStatus(view, row))
			}
		}
	}
	main := c.databases.Main()
	status.Follower = c.followerStatus(&main.Member.View().Following)
	for _, d := range c.reads.config.Declarations.Listed() {
		row := main.RowName(d.Name)
		at := slices.IndexFunc(status.Tables, func(t TableStatus) bool { return strings.EqualFold(t.Name, row) })
		if at < 0 {
			at = len(status.Tables)
			status.Tables = append(status.Tables, tableStatus(main.Member.View(), row))
		}
		if l := slices.IndexFunc(c.reads.loaders, func(l *warm.Loader) bool { return l.Declared == d }); l >= 0 {
			status.Tables[at].Whole = c.reads.loaders[l].State().String()
		}
	}
	slices.SortFunc(status.Tables, func(a, b TableStatus) int { return cmp.Compare(a.Name, b.Name) })
	return status, nil
}

func tableStatus(view *control.View, row string) TableStatus {
	t := TableStatus{Name: control.DisplayName(row), State: view.State(row), Indexes: view.Row(row).DescribeIndexes()}
	t.Followed, t.NotFollowed = view.Following.Describe(row)
	return t
}

func (c *Cache) nodes(ctx context.Context, client *guard.Client) []store.Node {
	ctx, cancel := context.WithTimeout(ctx, max(c.config.Timeout, control.ViewTTL))
	defer cancel()
	if inspector, ok := client.Store.(store.Inspector); ok {
		return inspector.Nodes(ctx)
	}
	_, err := client.Store.Do(ctx, nil)
	return []store.Node{{Address: fmt.Sprintf("%T", client.Store), Err: err}}
}
