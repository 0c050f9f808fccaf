package bench

import (
	"bytes"
	"encoding/json"
	"errors"
	"math/rand/v2"
	"net/url"
	"os"
	"os/exec"
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kasket-go/kasket"
	"github.com/kasket-go/kasket/store/redisstore"
	"github.com/kasket-go/kasket/test/testenv"
)

const (
	fleetSize = 4
	// memberVariable makes BenchmarkFleet one of the fleet's processes, and holds its servers.
	memberVariable = "KASKET_BENCH_MEMBER"
)

// setups names the contenders. Each has a database of its own, which all processes share.
var setups = []string{"PostgreSQL", "Redis", "Local"}

type servers struct {
	Databases []testenv.Database
	Redis     string
}

// sevenReads is a request that shows a user, their team and five other users.
func sevenReads(a app) operation {
	return func(r *rand.Rand) error {
		var user User
		err := a.db.First(&user, "email = ?", emails[popularID(r)]).Error
		err = errors.Join(err, a.db.Find(new([]User), "team_id = ?", user.TeamID).Error)
		for range 5 {
			err = errors.Join(err, a.read(popularID(r), r))
		}
		return err
	}
}

// requests follows a share of them by an update.
func requests(writes float64) func(app) operation {
	return func(a app) operation {
		reads := sevenReads(a)
		return func(r *rand.Rand) error {
			if err := reads(r); err != nil || r.Float64() >= writes {
				return err
			}
			return a.write(popularID(r), r)
		}
	}
}

// fleetLoads lists the work, on so many goroutines in each of so many processes. Writes to any key come last.
var fleetLoads = []struct {
	name                  string
	processes, goroutines int
	on                    func(app) operation
}{
	{"seven reads, serial", 1, 1, sevenReads},
	{"seven reads", fleetSize, 4, sevenReads},
	{"seven reads, 1 in 20 writes", fleetSize, 4, requests(someWrites)},
	{"99.9% reads", fleetSize, 4, func(a app) operation { return mixed(fewWrites, a.read, a.write) }},
	{"95% reads", fleetSize, 4, func(a app) operation { return mixed(someWrites, a.read, a.write) }},
	{"update", 1, 1, func(a app) operation { return each(update, a)[0].do }},
}

// order asks a process for one round. Load and Setup are positions in fleetLoads and setups.
type order struct {
	Load, Setup int
	Seed        uint64
}

type outcome struct{ Micros, P99Micros, Allocs float64 }

// BenchmarkFleet measures real processes that are about 0.4 ms from Redis, and from a PostgreSQL with fsync on.
func BenchmarkFleet(b *testing.B) {
	if encoded := os.Getenv(memberVariable); encoded != "" {
		serveOrders(b, encoded)
		return
	}
	// The proxies sleep in system calls, which must not hold up the rest of this process.
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(16))
	at := distantServers(b)
	var members []member
	for range fleetSize {
		members = append(members, startMember(b, at))
	}
	for _, m := range members {
		require.NoError(b, m.outcomes.Decode(new(outcome)), "a process did not get ready")
	}
	for load, l := range fleetLoads {
		b.Run(l.name, func(b *testing.B) {
			all := make([][]round, len(setups))
			for n := range *rounds {
				for setup := range setups {
					all[setup] = append(all[setup], fleetRound(b, members[:l.processes], order{load, setup, uint64(n)}))
				}
			}
			reportRounds(b, setups, all)
		})
	}
}

// fleetRound has processes work at once. Its time is that of the fleet for one operation, and its p99 their worst.
func fleetRound(b *testing.B, members []member, o order) (total round) {
	for _, m := range members {
		o.Seed += 1000
		require.NoError(b, m.orders.Encode(o))
	}
	rate := 0.0
	for _, m := range members {
		var got outcome
		require.NoError(b, m.outcomes.Decode(&got))
		rate += 1 / got.Micros
		total.p99Micros = max(total.p99Micros, got.P99Micros)
		total.allocs += got.Allocs / float64(len(members))
	}
	total.micros = 1 / rate
	return total
}

// distantServers starts and fills the fleet's servers, and returns them as seen through a delay.
func distantServers(b *testing.B) (at servers) {
	_, server := testenv.StartPostgres(b, "-c", "fsync=on")
	postgres, redis := newDelay(b, server.Addr()), newDelay(b, testenv.StartRedis(b).Addr)
	at.Redis = "redis://" + redis
	admin := server.Open(b, nil)
	for _, name := range setups {
		require.NoError(b, admin.Exec(`CREATE DATABASE "`+name+`"`).Error)
		dsn, err := url.Parse(server.DSN)
		require.NoError(b, err)
		dsn.Path = name
		database := testenv.Database{Kind: testenv.Postgres, DSN: dsn.String()}
		seed(b, database.Open(b, nil), rows, newUser)
		at.Databases = append(at.Databases, database.Via(postgres))
	}
	pool, err := server.Via(postgres).Open(b, nil).DB()
	require.NoError(b, err)
	client := goRedisAt(b, at.Redis)
	b.Run("round trip", func(b *testing.B) {
		race(b, 1,
			contender{"PostgreSQL", func(*rand.Rand) error { return pool.Ping() }},
			contender{"Redis", func(*rand.Rand) error { return client.Ping(b.Context()).Err() }},
		)
	})
	return at
}

// member is one process of the fleet.
type member struct {
	orders   *json.Encoder
	outcomes *json.Decoder
}

func startMember(b *testing.B, at servers) member {
	encoded, err := json.Marshal(at)
	require.NoError(b, err)
	outcomes, childEnd, err := os.Pipe()
	require.NoError(b, err)
	defer childEnd.Close()
	process := exec.Command(os.Args[0],
		"-test.run=^$", "-test.bench=^BenchmarkFleet$", "-test.benchtime=1x", "-round="+roundTime.String())
	process.Env = append(os.Environ(), memberVariable+"="+string(encoded))
	process.ExtraFiles = []*os.File{childEnd}
	var output bytes.Buffer
	process.Stdout, process.Stderr = &output, &output
	orders, err := process.StdinPipe()
	require.NoError(b, err)
	require.NoError(b, process.Start())
	b.Cleanup(func() {
		_ = orders.Close() // which ends it
		err := process.Wait()
		require.NoError(b, errors.Join(err, outcomes.Close()), "%s", &output)
	})
	return member{json.NewEncoder(orders), json.NewDecoder(outcomes)}
}

// serveOrders is the life of a member. Its first outcome says that it is ready.
func serveOrders(b *testing.B, encoded string) {
	var at servers
	require.NoError(b, json.Unmarshal([]byte(encoded), &at))
	var apps []app
	for i, name := range setups {
		a := openApp(b, at.Databases[i], name)
		pool, err := a.db.DB()
		require.NoError(b, err)
		pool.SetMaxOpenConns(6) // the server takes 100 in all
		if i > 0 {
			s, err := redisstore.Open(at.Redis)
			users := kasket.Model(&User{})
			if name == "Local" {
				users = users.Local()
			}
			a = a.with(b, kasket.Config{Store: closing(b, s, err), Namespace: name}, users)
			a.hitsEachIndex() // so that all setups settle at once
		}
		apps = append(apps, a)
	}
	for _, a := range apps[1:] {
		a.settle(b).heat(b)
	}
	const firstExtraFile = 3
	orders, outcomes := json.NewDecoder(os.Stdin), json.NewEncoder(os.NewFile(firstExtraFile, "outcomes"))
	require.NoError(b, outcomes.Encode(outcome{}))
	for orders.More() {
		var o order
		require.NoError(b, orders.Decode(&o))
		load := fleetLoads[o.Load]
		r := runRound(b, load.on(apps[o.Setup]), load.goroutines, o.Seed)
		require.NoError(b, outcomes.Encode(outcome{r.micros, r.p99Micros, r.allocs}))
	}
}
