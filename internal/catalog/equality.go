package catalog

// equality is how a column decides that two values are equal.
type equality uint8

const (
	// unknown takes all values as possibly equal.
	unknown equality = iota
	integer
	boolean
	uuid
	binary
	// exact text compares bytes, perhaps ignoring trailing spaces.
	exact
	caseless
	// weighted text compares the weights that a MySQL collation gives each character.
	weighted
	// numeric is SQLite's affinity for text that is not a number, and numbers.
	numeric
)
