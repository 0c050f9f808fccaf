package kasket

import (
	"encoding/binary"
	"fmt"
	"strings"

	"github.com/kasket-go/kasket/internal/catalog"
	"github.com/kasket-go/kasket/internal/declare"
	"github.com/kasket-go/kasket/internal/fetch"
	"github.com/kasket-go/kasket/internal/guard"
	"github.com/kasket-go/kasket/internal/read"
)

// version is a variable so that a test can link another.
var version = "0.2.0"

// entryFormat changes with the form of an entry, for builds between two versions.
const entryFormat = "3"

// keys composes all that versions the key of an entry. So an upgrade, a migration
// or a new build finds none of the older entries, which expire by themselves.
// The keys of guards have none of this: old and new builds must invalidate each other.
type keys struct {
	config *read.Config
	// driver stands for the driver and those of its settings that change values.
	driver string
}

// appendCommon appends what sets apart this process's entries, whatever they hold.
func (k keys) appendCommon(dst []byte, session *catalog.Session) []byte {
	return appendParts(dst, version, entryFormat, k.driver, session.Instance, session.Settings)
}

// Table returns what versions a table's entries. The query and its arguments complete the key.
func (k keys) Table(session *catalog.Session, t *declare.Table) string {
	var structs strings.Builder
	for _, model := range t.Policy.Structs {
		for _, field := range model.Fields {
			if field.DBName != "" {
				fmt.Fprintf(&structs, "%q %s %s;", field.DBName, field.Name, field.FieldType)
			}
		}
	}
	ttl := k.config.Lifetimes.Entry(0, t.Policy.TTL)
	rules := fmt.Sprint(t.Catalog.Signature, ttl, t.Policy.Whole, len(t.Policy.Vetoes), k.config.MaxRows)
	name := t.Catalog.Name
	return string(appendParts(k.appendCommon(nil, session), name.Schema, name.Table, structs.String(), rules))
}

// Driver returns the sample of the driver.
func (k keys) Driver() string { return k.driver }

// value returns the whole key of a Fetch. Its function may use any name, so the search path is part of it.
func (k keys) value(session *catalog.Session, call *fetch.Call) guard.Digest {
	key := k.appendCommon(make([]byte, 0, 512), session)
	key = append(key, call.Codec.Fingerprint[:]...)
	key = binary.AppendVarint(key, int64(call.TTL))
	return guard.NewDigest(appendParts(key, session.Path, call.Key))
}

// appendParts puts its length before each part, so that no two lists look alike.
func appendParts(dst []byte, parts ...string) []byte {
	for _, part := range parts {
		dst = append(binary.AppendUvarint(dst, uint64(len(part))), part...)
	}
	return dst
}
