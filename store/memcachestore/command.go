package memcachestore

import (
	"bufio"
	"bytes"
	"errors"
	"slices"
	"strconv"
	"strings"
)

// This file is the part of memcached's text protocol that the store needs. Clients such as
// gomemcache take a round trip for each command, which would make six for a write and nine for a miss.

// verb is the name of a command.
type verb string

const (
	gets           verb = "gets"
	getAndTouch    verb = "gat"
	set            verb = "set"
	add            verb = "add"
	compareAndSwap verb = "cas"
	remove         verb = "delete"
)

// item is a key with its value. A read sets value, casID and found.
type item struct {
	key, value string
	casID      uint64
	found      bool
}

// command is one request, and then its reply. Only gets takes several items.
type command struct {
	verb  verb
	items []item
	// expiration is in seconds.
	expiration int32
	// stored is the result of set, add and compareAndSwap.
	stored bool
}

func newCommand(v verb, it item, expiration int32) *command {
	return &command{verb: v, items: []item{it}, expiration: expiration}
}

var errBadKey = errors.New("a key must be 1 to 250 bytes, without spaces or control characters")

func isLegal(key string) bool {
	for i := range len(key) {
		if key[i] <= ' ' || key[i] == 0x7f {
			return false
		}
	}
	return key != "" && len(key) <= 250
}

func appendNumber(request []byte, n int) []byte {
	return strconv.AppendInt(append(request, ' '), int64(n), 10)
}

func (cmd *command) appendTo(request []byte) ([]byte, error) {
	request = append(request, cmd.verb...)
	if cmd.verb == getAndTouch {
		request = appendNumber(request, int(cmd.expiration))
	}
	for i := range cmd.items {
		if !isLegal(cmd.items[i].key) {
			return nil, errBadKey
		}
		request = append(append(request, ' '), cmd.items[i].key...)
	}
	if cmd.verb == set || cmd.verb == add || cmd.verb == compareAndSwap {
		const flags = 0
		it := &cmd.items[0]
		request = appendNumber(appendNumber(appendNumber(request, flags), int(cmd.expiration)), len(it.value))
		if cmd.verb == compareAndSwap {
			request = strconv.AppendUint(append(request, ' '), it.casID, 10)
		}
		request = append(append(request, "\r\n"...), it.value...)
	}
	return append(request, "\r\n"...), nil
}

const (
	stored, notFound = "STORED\r\n", "NOT_FOUND\r\n"
	// The limit is the server's, where -I sets it. It skips such a value.
	tooLarge = "SERVER_ERROR object too large for cache\r\n"
)

// outcomes lists the replies to a write that are no error.
var outcomes = map[verb][]string{
	set:            {stored, tooLarge},
	add:            {stored, "NOT_STORED\r\n", tooLarge},
	compareAndSwap: {stored, "EXISTS\r\n", notFound},
	remove:         {"DELETED\r\n", notFound},
}

func (cmd *command) readReply(replies *bufio.Reader) error {
	if cmd.verb == gets || cmd.verb == getAndTouch {
		return readValues(replies, cmd.items)
	}
	line, err := replies.ReadSlice('\n')
	if err != nil {
		return err
	}
	if !slices.Contains(outcomes[cmd.verb], string(line)) {
		return unexpected(line)
	}
	cmd.stored = string(line) == stored
	return nil
}

// readValues relies on memcached looking up and answering the keys of a request in order.
func readValues(replies *bufio.Reader, items []item) error {
	for {
		line, err := replies.ReadSlice('\n')
		if err != nil || string(line) == "END\r\n" {
			return err
		}
		key, size, casID, ok := parseValueLine(line)
		for len(items) > 0 && items[0].key != string(key) {
			items = items[1:]
		}
		if !ok || len(items) == 0 {
			return unexpected(line)
		}
		value, err := readValue(replies, size)
		if err != nil {
			return err
		}
		items[0] = item{key: items[0].key, value: value, casID: casID, found: true}
		items = items[1:]
	}
}

// parseValueLine reads "VALUE <key> <flags> <size> [<cas id>]".
func parseValueLine(line []byte) (key []byte, size int, casID uint64, ok bool) {
	var words [5][]byte
	rest := bytes.TrimSuffix(line, []byte("\r\n"))
	for i := range words {
		words[i], rest, _ = bytes.Cut(rest, []byte(" "))
	}
	const largestItemBits = 31
	length, err := strconv.ParseUint(string(words[3]), 10, largestItemBits)
	if len(words[4]) > 0 && err == nil {
		casID, err = strconv.ParseUint(string(words[4]), 10, 64)
	}
	return words[1], int(length), casID, err == nil && string(words[0]) == "VALUE"
}

func readValue(replies *bufio.Reader, size int) (string, error) {
	var value strings.Builder
	const usualLimit = 1 << 20
	value.Grow(min(size, usualLimit))
	for value.Len() < size {
		part, err := replies.Peek(min(size-value.Len(), bufferSize))
		if err != nil {
			return "", err
		}
		value.Write(part)
		_, _ = replies.Discard(len(part)) // they are in the buffer
	}
	end, err := replies.ReadSlice('\n')
	if err == nil && string(end) != "\r\n" {
		err = errMalformedReply
	}
	return value.String(), err
}
