package filter

// truth is one of SQL's three. In this order, AND takes the least and OR the greatest.
type truth uint8

const (
	no truth = iota
	null
	yes
)

// verdict encloses the truth that the database would find. So doubt about one
// comparison does no harm where the others settle the matter.
type verdict struct{ least, most truth }

var (
	isUnknown = verdict{null, null}
	inDoubt   = verdict{no, yes}
)

func surely(holds bool) verdict {
	if holds {
		return verdict{yes, yes}
	}
	return verdict{no, no}
}

func (v verdict) and(w verdict) verdict { return verdict{min(v.least, w.least), min(v.most, w.most)} }
func (v verdict) or(w verdict) verdict  { return verdict{max(v.least, w.least), max(v.most, w.most)} }
func (v verdict) not() verdict          { return verdict{yes - v.most, yes - v.least} }
