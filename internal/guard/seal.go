package guard

import (
	"encoding/binary"
	"math/bits"
	"time"

	"github.com/zeebo/xxh3"
)

// seal is a hash of an entry's question and of all that the entry depends on:
// for each table its epoch, and then the tokens of its guards. Every entry is
// closed with the seal of the time when it was read, and is a hit only if the
// seal of the present opens it.
type seal uint64

func newSeal(question Digest) seal { return seal(binary.LittleEndian.Uint64(question[:])) }

func (s seal) withEpoch(epoch int64) seal {
	const odd = 0x9e3779b97f4a7c15 // so that no two epochs give one seal
	return seal(bits.RotateLeft64((uint64(s)^uint64(epoch))*odd, 31))
}

func (s seal) withToken(token string) seal { return seal(xxh3.HashStringSeed(token, uint64(s))) }

// Expiry is when an entry's TTL ends, on the wall clock of the process that
// filled it. It never decides a hit. It only cuts short the life of values that
// are computed from the entry.
type Expiry int64

// ExpiryIn returns the Expiry of an entry that is filled now.
func ExpiryIn(ttl time.Duration) Expiry { return Expiry(time.Now().Add(ttl).UnixNano()) }

// Left returns the time until e.
func (e Expiry) Left() time.Duration { return time.Duration(e - ExpiryIn(0)) }

// A closed entry is a checksum, its expiry and its body.
const checksumSize, headerSize = 8, 16

// close ties a body to the seal, so that one comparison rejects an entry that is outdated, cut short or not ours.
func (s seal) close(body string, expiry Expiry) string {
	var header [headerSize]byte
	binary.LittleEndian.PutUint64(header[:], xxh3.HashStringSeed(body, uint64(s))^uint64(expiry))
	binary.LittleEndian.PutUint64(header[checksumSize:], uint64(expiry))
	return string(header[:]) + body
}

// open returns what is inside an entry that was closed with this seal.
func (s seal) open(entry string) (body string, expiry Expiry, ok bool) {
	if len(entry) < headerSize {
		return "", 0, false
	}
	header, body := []byte(entry[:headerSize]), entry[headerSize:]
	expiry = Expiry(binary.LittleEndian.Uint64(header[checksumSize:]))
	if binary.LittleEndian.Uint64(header)^uint64(expiry) != xxh3.HashStringSeed(body, uint64(s)) {
		return "", 0, false
	}
	return body, expiry, true
}
