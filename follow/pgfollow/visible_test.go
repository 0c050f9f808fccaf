package pgfollow

import "testing"

func TestASnapshotHidesTransactionsAcrossTheWrapOfXIDs(t *testing.T) {
	// Its XIDs are 2^32 - 6, 2^32 + 5, and as running 2^32 - 6 and 2^32 + 3.
	s, err := parseSnapshot("4294967290:4294967301:4294967290,4294967299")
	if err != nil {
		t.Fatal(err)
	}
	for xid, want := range map[uint32]bool{4294967289: false, 4294967290: true, 4294967295: false,
		3: true, 4: false, 5: true, 6: true} {
		if s.hides(xid) != want {
			t.Errorf("hides(%d) is %v", xid, !want)
		}
	}
}
