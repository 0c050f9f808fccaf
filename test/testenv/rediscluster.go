package testenv

import (
	"slices"
	"strconv"
	"strings"
	"testing"
)

// Cluster is a Redis Cluster of three masters, which keeps serving the slots of
// the others when one is lost. It fails over only when told to.
type Cluster struct {
	// URL is for redisstore.Open.
	URL string
	// Masters are the current masters. Kill, freeze or restart them at will.
	Masters []*Server

	t        testing.TB
	replicas map[*Server]*Server // by master
	ids      map[*Server]string
	busPorts map[*Server]string
	// moved maps a slot to its index in Masters, if that is not the first one.
	moved map[int]int
}

const (
	clusterMasters = 3
	clusterSlots   = 16384
	slotsPerMaster = clusterSlots/clusterMasters + 1
)

// StartCluster starts a Cluster without replicas.
func StartCluster(t testing.TB) *Cluster {
	t.Helper()
	c := &Cluster{
		t: t, replicas: map[*Server]*Server{}, moved: map[int]int{},
		ids: map[*Server]string{}, busPorts: map[*Server]string{},
	}
	for i := range clusterMasters {
		s := c.startNode()
		Redis(t, s, "CLUSTER", "SET-CONFIG-EPOCH", strconv.Itoa(i+1))
		first, last := i*slotsPerMaster, min((i+1)*slotsPerMaster, clusterSlots)-1
		Redis(t, s, "CLUSTER", "ADDSLOTSRANGE", strconv.Itoa(first), strconv.Itoa(last))
		c.Masters = append(c.Masters, s)
	}
	for i, s := range c.Masters {
		c.meet(s, c.Masters[:i])
	}
	for _, s := range c.Masters {
		AwaitRedis(t, s, "cluster_state:ok\r\ncluster_slots_assigned:16384", "CLUSTER", "INFO")
	}
	c.URL = "redis://" + c.Masters[0].Addr + "?addr=" + c.Masters[1].Addr + "&addr=" + c.Masters[2].Addr
	return c
}

func (c *Cluster) startNode() *Server {
	c.t.Helper()
	var bus string
	s := StartRedisWith(c.t, func(int) []string {
		bus = strconv.Itoa(FreePort(c.t))
		return []string{
			"--cluster-enabled", "yes", "--cluster-port", bus, "--cluster-node-timeout", "2000",
			"--cluster-require-full-coverage", "no", "--cluster-allow-reads-when-down", "yes",
			"--cluster-replica-no-failover", "yes", "--cluster-allow-replica-migration", "no",
		}
	})
	c.ids[s] = Redis(c.t, s, "CLUSTER", "MYID")
	c.busPorts[s] = bus
	return s
}

func (c *Cluster) meet(s *Server, others []*Server) {
	c.t.Helper()
	for _, other := range others {
		Redis(c.t, s, "CLUSTER", "MEET", "127.0.0.1", redisPort(other), c.busPorts[other])
	}
	for _, other := range others {
		AwaitRedis(c.t, s, c.ids[other], "CLUSTER", "NODES")
		AwaitRedis(c.t, other, c.ids[s], "CLUSTER", "NODES")
	}
}

// AddReplica gives a master a replica, and waits until that has its data.
func (c *Cluster) AddReplica(master *Server) *Server {
	c.t.Helper()
	s := c.startNode()
	c.meet(s, c.Masters)
	Redis(c.t, s, "CLUSTER", "REPLICATE", c.ids[master])
	c.replicas[master] = s
	c.AwaitReplica(master)
	return s
}

// AwaitReplica waits until a master's replica has its data. After a Failover
// that is the old master, which must be running.
func (c *Cluster) AwaitReplica(master *Server) {
	c.t.Helper()
	awaitReplica(c.t, c.replicas[master], master)
}

// Failover promotes the replica of a master, which may be running, killed or
// frozen. It returns the new master once the other masters know of it.
func (c *Cluster) Failover(master *Server) *Server {
	c.t.Helper()
	promoted := c.replicas[master]
	if promoted == nil {
		c.t.Fatal("Failover needs AddReplica first")
	}
	Redis(c.t, promoted, "CLUSTER", "FAILOVER", "TAKEOVER")
	c.Masters[slices.Index(c.Masters, master)] = promoted
	delete(c.replicas, master)
	c.replicas[promoted] = master
	for _, s := range c.Masters {
		awaitThat(c.t, s.Addr+" knows of the failover", func() bool {
			nodes, _ := tryRedis(s, "CLUSTER", "NODES") // empty on an error
			return slices.ContainsFunc(strings.Split(nodes, "\n"), func(line string) bool {
				// The slots follow eight other fields.
				return strings.HasPrefix(line, c.ids[promoted]) && len(strings.Fields(line)) > 8
			})
		})
	}
	return promoted
}

// Slot returns the slot of a key. The first master must be running.
func (c *Cluster) Slot(key string) int {
	c.t.Helper()
	slot, err := strconv.Atoi(Redis(c.t, c.Masters[0], "CLUSTER", "KEYSLOT", key))
	if err != nil {
		c.t.Fatal(err)
	}
	return slot
}

// Owner returns the master of a slot.
func (c *Cluster) Owner(slot int) *Server {
	if i, ok := c.moved[slot]; ok {
		return c.Masters[i]
	}
	return c.Masters[slot/slotsPerMaster]
}

// UsedSlots returns the slots that hold keys.
func (c *Cluster) UsedSlots() []int {
	c.t.Helper()
	var slots []int
	for _, s := range c.Masters {
		for key := range strings.FieldsSeq(Redis(c.t, s, "KEYS", "*")) {
			slots = append(slots, c.Slot(key))
		}
	}
	slices.Sort(slots)
	return slices.Compact(slots)
}

// MoveSlot moves a slot and its keys to another master, as redis-cli does.
// Unless nil, halfway runs when the keys have moved and the slot has not.
func (c *Cluster) MoveSlot(slot int, to *Server, halfway func()) {
	c.t.Helper()
	from := c.Owner(slot)
	number := strconv.Itoa(slot)
	if from == to {
		return
	}
	// The new owner's claim wins only if it has heard of the old owner's epoch.
	_, epoch, _ := strings.Cut(Redis(c.t, from, "CLUSTER", "INFO"), "cluster_my_epoch:")
	epoch, _, _ = strings.Cut(epoch, "\r")
	AwaitRedis(c.t, to, " "+epoch+" connected", "CLUSTER", "NODES")

	Redis(c.t, to, "CLUSTER", "SETSLOT", number, "IMPORTING", c.ids[from])
	Redis(c.t, from, "CLUSTER", "SETSLOT", number, "MIGRATING", c.ids[to])
	for {
		keys := strings.Fields(Redis(c.t, from, "CLUSTER", "GETKEYSINSLOT", number, "1000"))
		if len(keys) == 0 {
			break
		}
		Redis(c.t, from, append([]string{"MIGRATE", "127.0.0.1", redisPort(to), "", "0", "10000", "KEYS"}, keys...)...)
	}
	if halfway != nil {
		halfway()
	}
	for _, s := range append([]*Server{to}, c.Masters...) {
		Redis(c.t, s, "CLUSTER", "SETSLOT", number, "NODE", c.ids[to])
	}
	c.moved[slot] = slices.Index(c.Masters, to)
}
