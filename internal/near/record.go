package near

import (
	"encoding/binary"
	"math/rand/v2"
)

// A record is a random number of 8 bytes, the count of its marks in one byte, and 4 bytes for each mark.
// Numbers are big-endian. All builds read each other's records, so this form must not change.
type record struct {
	// random tells the record from one that has its position in a log which was lost and begun again.
	random uint64
	marks  []Mark
}

const (
	headSize, markSize = 9, 4
	// mostMarks is the most in one record. A larger write ends all of its table's copies.
	mostMarks = 64
)

func newRecord(marks []Mark) record { return record{random: rand.Uint64(), marks: marks} }

func (r record) String() string {
	text := make([]byte, 0, headSize+markSize*len(r.marks))
	text = append(binary.BigEndian.AppendUint64(text, r.random), byte(len(r.marks)))
	for _, mark := range r.marks {
		text = binary.BigEndian.AppendUint32(text, uint32(mark))
	}
	return string(text)
}

// parseRecords returns nil unless all of the text is records.
func parseRecords(joined string) (records []record) {
	for text := []byte(joined); len(text) > 0; {
		if len(text) < headSize || len(text) < headSize+markSize*int(text[headSize-1]) {
			return nil
		}
		r := record{random: binary.BigEndian.Uint64(text), marks: make([]Mark, text[headSize-1])}
		text = text[headSize:]
		for i := range r.marks {
			r.marks[i] = Mark(binary.BigEndian.Uint32(text))
			text = text[markSize:]
		}
		records = append(records, r)
	}
	return records
}
