package pgfollow

import (
	"bytes"
	"database/sql/driver"
	"encoding/binary"
	"encoding/hex"
	"errors"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/kasket-go/kasket/follow"
)

// decoder reads the messages of pgoutput, version 1, which sends only transactions that have committed.
type decoder struct {
	sink        follow.Sink
	publication *publication
	relations   map[uint32]*relation
	// xid is that of the transaction which is being sent.
	xid uint32
}

// relation describes the rows that follow. It has no generated columns.
type relation struct {
	columns []string
	types   []uint32
	// identity marks the columns whose old values are logged.
	identity []bool
}

func newDecoder(sink follow.Sink, p *publication) *decoder {
	return &decoder{sink: sink, publication: p, relations: map[uint32]*relation{}}
}

var errMalformed = errors.New("the stream has a malformed message")

func (d *decoder) decode(f *fields) error {
	const begin, describe, insert, update, remove, truncate = 'B', 'R', 'I', 'U', 'D', 'T'
	switch kind := f.byte(); kind {
	case begin:
		f.take(16) // the position and the time of the commit
		d.xid = f.uint32()
	case describe:
		oid := f.uint32()
		d.relations[oid] = readRelation(f)
	case insert, update, remove:
		d.decodeRow(f, kind == update)
	case truncate:
		count := f.uint32()
		f.byte() // the options
		for ; count > 0 && !f.broken; count-- {
			for _, table := range d.holders(f.uint32()) {
				d.sink.Table(table, d.xid)
			}
		}
	}
	if f.broken {
		return errMalformed
	}
	return nil
}

func (d *decoder) holders(oid uint32) []follow.Table { return (*d.publication.holders.Load())[oid] }

func readRelation(f *fields) *relation {
	f.text() // the schema
	f.text() // the name
	f.byte() // the kind of identity
	r := new(relation)
	for range f.uint16() {
		r.identity = append(r.identity, f.byte()&1 != 0)
		r.columns = append(r.columns, f.text())
		r.types = append(r.types, f.uint32())
		f.uint32() // the type's modifier
	}
	return r
}

func (d *decoder) decodeRow(f *fields, isUpdate bool) {
	oid := f.uint32()
	r := d.relations[oid]
	if r == nil {
		f.broken = true
		return
	}
	row := follow.Row{Columns: r.columns, XID: d.xid}
	for len(f.rest) > 0 && !f.broken {
		const newRow = 'N'
		if f.byte() == newRow {
			row.New = r.readValues(f, row.Old)
		} else {
			row.Old = r.identityOf(r.readValues(f, nil))
		}
	}
	if f.broken {
		return
	}
	if isUpdate && row.Old == nil {
		row.Old = r.identityOf(row.New) // which has not changed
	}
	for _, row.Table = range d.holders(oid) {
		d.sink.Row(row)
	}
}

// identityOf returns what is known of an old row. Its other columns arrive as NULL.
func (r *relation) identityOf(values []driver.Value) []driver.Value {
	known := make([]driver.Value, len(values))
	for i, value := range values {
		known[i] = follow.Unknown{}
		if r.identity[i] {
			known[i] = value
		}
	}
	return known
}

// readValues takes from the old row, which may be nil, the large values that an update has left alone.
func (r *relation) readValues(f *fields, old []driver.Value) []driver.Value {
	const null, unchanged, text = 'n', 'u', 't'
	values := make([]driver.Value, len(r.columns))
	if int(f.uint16()) != len(values) {
		f.broken = true
	}
	for i := range values {
		switch kind := f.byte(); {
		case kind == null:
		case kind == text:
			values[i] = valueOf(r.types[i], f.take(int(f.uint32())))
		case kind == unchanged && old != nil:
			values[i] = old[i]
		case kind == unchanged:
			values[i] = follow.Unknown{}
		default:
			f.broken = true
		}
	}
	return values
}

// valueOf leaves most types as text, which kasket folds like the value itself.
func valueOf(typeOID uint32, text []byte) driver.Value {
	switch {
	case len(text) > follow.MaxValueSize:
		return follow.Unknown{}
	case typeOID == pgtype.BoolOID:
		return string(text) == "t"
	case typeOID == pgtype.ByteaOID:
		raw, err := hex.AppendDecode([]byte{}, bytes.TrimPrefix(text, []byte(`\x`)))
		if err != nil {
			return follow.Unknown{}
		}
		return raw
	}
	return string(text)
}

// fields reads a message. Past its end it gives zeros, and is broken.
type fields struct {
	rest   []byte
	broken bool
}

func (f *fields) take(n int) []byte {
	if n < 0 || n > len(f.rest) {
		f.broken = true
		return make([]byte, 8)
	}
	taken := f.rest[:n]
	f.rest = f.rest[n:]
	return taken
}

func (f *fields) byte() byte     { return f.take(1)[0] }
func (f *fields) uint16() uint16 { return binary.BigEndian.Uint16(f.take(2)) }
func (f *fields) uint32() uint32 { return binary.BigEndian.Uint32(f.take(4)) }
func (f *fields) uint64() uint64 { return binary.BigEndian.Uint64(f.take(8)) }

func (f *fields) text() string {
	text := string(f.take(bytes.IndexByte(f.rest, 0)))
	f.byte()
	return text
}
