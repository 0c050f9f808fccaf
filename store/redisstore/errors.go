package redisstore

import (
	"crypto/tls"
	"errors"
	"fmt"
	"strings"

	"github.com/redis/rueidis"

	"github.com/kasket-go/kasket/store"
)

const (
	adviceLogin  = "correct the user name and password"
	adviceRights = "give the ACL user ~* +info +mget +set +getex +del +eval +time +zadd +zrem +zrange " +
		"+zremrangebyscore +pttl +pexpire, for Local +xadd +xrevrange, " +
		"and where they are used +select +cluster|slots +cluster|info +sentinel"
	adviceCommands = "use Redis 6.2 or later, with EVAL and the other commands not renamed or disabled"
)

// lastingRefusals are parts of the replies that come again until someone
// changes the server or the URL. A server is judged by these and not by its
// version, since compatible servers number theirs in their own ways.
var lastingRefusals = []struct{ phrase, advice string }{
	{"wrongpass", adviceLogin},
	{"noauth", adviceLogin},
	{"invalid password", adviceLogin},
	{"without any password configured", adviceLogin},
	{"no password is set", adviceLogin},
	{"noperm", adviceRights},
	{"user executing the script", adviceRights},
	{"acl failure in script", adviceRights},
	{"unknown command", adviceCommands},
	{"unknown redis command", adviceCommands},
	{"syntax error", adviceCommands},
	{"noproto", "add protocol=2 to the URL"},
	{"db index is out of range", "name a database that the server has"},
	{"select is not allowed", "use database 0"},
	{"crossslot", "connect to the server as a Cluster, or through a proxy that splits MGET"},
	{"protected mode", "give the server a password, or turn protected-mode off"},
	{"misconf", "let the server save to its disk, or turn saving off"},
}

func unsuitable(advice string) error { return fmt.Errorf("%w: %s", store.ErrUnsuitable, advice) }

// refusal is an error reply of the server.
type refusal string

func (r refusal) Error() string { return string(r) }

// explain turns an error of rueidis into one that is fit for a log. If trying
// again cannot help, it wraps [store.ErrUnsuitable] and says what to change.
func explain(err error) error {
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return fmt.Errorf("%w (%w)", unsuitable("trust its certificate, and connect by a name that it lists"), err)
	}
	reply, ok := errors.AsType[*rueidis.RedisError](err)
	if !ok {
		return err
	}
	// Redis echoes the arguments of a command that it does not know. They can be rows or a password.
	text, _, _ := strings.Cut(reply.Error(), ", with args")
	lower := strings.ToLower(text)
	for _, lasting := range lastingRefusals {
		if strings.Contains(lower, lasting.phrase) {
			return fmt.Errorf("%w (%w)", unsuitable(lasting.advice), refusal(text))
		}
	}
	return refusal(text)
}

// firstError prefers a failure of the connection to a refusal by the server.
func firstError(replies []rueidis.RedisResult) error {
	var first error
	for i := range replies {
		if err := replies[i].NonRedisError(); err != nil {
			return err
		}
		if err := replies[i].Error(); first == nil && err != nil && !rueidis.IsRedisNil(err) {
			first = explain(err)
		}
	}
	return first
}

// refused reports whether err is a reply of the server.
func refused(err error) bool {
	_, ok := errors.AsType[refusal](err)
	return ok
}

// misdirected reports whether the server says that it does not serve a key now.
// Redirections are not followed: that would run a tag's operations on two
// nodes, out of order.
func misdirected(err error) bool {
	reply, _ := errors.AsType[refusal](err)
	code, _, _ := strings.Cut(string(reply), " ")
	switch code {
	case "MOVED", "ASK", "TRYAGAIN", "CLUSTERDOWN", "LOADING", "READONLY", "MASTERDOWN":
		return true
	}
	return false
}
