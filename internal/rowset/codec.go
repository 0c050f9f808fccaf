package rowset

import (
	"database/sql/driver"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/vmihailenco/msgpack/v5"
)

// msgpack alone would lose time zones, nil byte slices and the sign of an
// integer's type, so these values are arrays, told apart by their length.
const (
	nilBytes  = iota // []
	unsigned         // [n]
	utcTime          // [seconds, nanoseconds]
	zonedTime        // [seconds, nanoseconds, zone name]; "" is Local
	fixedTime        // [seconds, nanoseconds, zone name, offset]
)

// EncodeValue writes a driver value so that [Reader.Value] returns its equal.
func EncodeValue(e *msgpack.Encoder, value driver.Value) error {
	switch v := value.(type) {
	case int64:
		return e.EncodeInt(v)
	case uint64:
		return errors.Join(e.EncodeArrayLen(unsigned), e.EncodeUint(v))
	case []byte:
		if v == nil {
			return e.EncodeArrayLen(nilBytes)
		}
		return e.EncodeBytes(v)
	case time.Time:
		return encodeTime(e, v)
	case nil, bool, string, float32, float64:
		return e.Encode(v)
	}
	return fmt.Errorf("cannot encode a %T", value)
}

func encodeTime(e *msgpack.Encoder, t time.Time) error {
	instant := func(form int) error {
		return errors.Join(e.EncodeArrayLen(form), e.EncodeInt(t.Unix()), e.EncodeInt(int64(t.Nanosecond())))
	}
	switch t.Location() {
	case time.UTC:
		return instant(utcTime)
	case time.Local:
		return errors.Join(instant(zonedTime), e.EncodeString(""))
	}
	abbreviation, offset := t.Zone()
	start, end := t.ZoneBounds()
	name := t.Location().String()
	if name == abbreviation && start.IsZero() && end.IsZero() {
		return errors.Join(instant(fixedTime), e.EncodeString(name), e.EncodeInt(int64(offset)))
	}
	if _, err := zone(name); err != nil {
		return err
	}
	return errors.Join(instant(zonedTime), e.EncodeString(name))
}

// zones remembers time.LoadLocation, which reads a file each time.
var zones sync.Map

func zone(name string) (*time.Location, error) {
	if known, ok := zones.Load(name); ok {
		return known.(*time.Location), nil
	}
	location, err := time.LoadLocation(name)
	if err == nil {
		zones.Store(name, location)
	}
	return location, err
}
