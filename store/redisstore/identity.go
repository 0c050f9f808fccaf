package redisstore

import (
	"errors"
	"fmt"
	"strings"

	"github.com/redis/rueidis"
)

var (
	errNoRunID = unsuitable("INFO gives no run_id, so a restart or a failover would go unnoticed; " +
		"use a server that gives one, such as Redis or Valkey")
	errSentinel  = unsuitable("it is a sentinel; add master_set=<name> to the URL")
	errNotMaster = errors.New("the server is not a master")
	// errReplica is errNotMaster where no Sentinel or Cluster will point to the master.
	errReplica = unsuitable("it is not a master, and a replica may still hold deleted keys; use the master's address")
)

// identityCommands returns the commands whose replies parseIdentity reads.
func identityCommands(build rueidis.Builder, d deployment) []rueidis.Completed {
	cmds := []rueidis.Completed{build.Info().Section("server").Build(), build.Info().Section("replication").Build()}
	if d == cluster {
		cmds = append(cmds, build.ClusterInfo().Build())
	}
	return cmds
}

// parseIdentity joins what changes with a restart, with a promotion, and with
// taking over a slot.
func parseIdentity(replies []rueidis.RedisResult, d deployment) (string, error) {
	var all info
	for _, reply := range replies {
		text, err := reply.ToString()
		if err != nil {
			return "", fmt.Errorf("identifying the server: %w", explain(err))
		}
		all += "\n" + info(text)
	}
	runID := all.field("run_id")
	isMaster := all.field("role") == "master"
	switch {
	case all.field("redis_mode") == "sentinel" || all.field("server_mode") == "sentinel":
		return "", errSentinel
	case strings.Trim(runID, "0") == "":
		return "", errNoRunID
	case !isMaster && d == single:
		return "", errReplica
	case !isMaster:
		return "", errNotMaster
	}
	return runID + "/" + all.field("master_replid") + "/" + all.field("cluster_my_epoch"), nil
}

// info is the text that INFO returns.
type info string

func (i info) field(name string) string {
	_, rest, _ := strings.Cut(string(i), "\n"+name+":")
	value, _, _ := strings.Cut(rest, "\n")
	return strings.TrimSpace(value)
}
