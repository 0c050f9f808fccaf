package kasket

import (
	"gorm.io/gorm"

	"github.com/kasket-go/kasket/internal/fetch"
	"github.com/kasket-go/kasket/internal/gormx"
	"github.com/kasket-go/kasket/internal/gormx/serve"
	"github.com/kasket-go/kasket/internal/read"
	"github.com/kasket-go/kasket/internal/rowset"
	"github.com/kasket-go/kasket/internal/warm"
)

// readSide is what the reads of all databases share.
type readSide struct {
	config     *read.Config
	statements *read.Statements
	server     *serve.Server
	models     gormx.Models
	verifier   *read.Verifier
	loaders    []*warm.Loader
	codecs     fetch.Codecs
}

// openReads checks GORM and the declarations. It needs no database. The caller
// sets config.Stores, and statements once the dialect is known.
func (c *Cache) openReads(db *gorm.DB, player *rowset.Player) (err error) {
	r := &c.reads
	shortcuts := gormx.CheckReads(db, player)
	for _, message := range shortcuts.Warnings() {
		c.monitor.Warn(message, message)
	}
	r.models = gormx.Models{Root: c.root, Deliverer: gormx.NewDeliverer(shortcuts, player)}
	r.verifier = read.NewVerifier(c.config.VerifyRate)
	r.server = &serve.Server{
		Shortcuts: shortcuts, Models: r.models, Verifier: r.verifier,
		Monitor: c.monitor, Resolver: &c.resolver, Running: &c.running,
	}
	r.config = &read.Config{
		Monitor: c.monitor, Lifetimes: lifetimes{c.config.TTL},
		MaxRows: c.config.MaxCollectionSize, Strict: c.config.Strict, Local: c.config.Local,
	}
	r.config.Declarations, err = c.declare(r.models)
	if err == nil {
		r.loaders = c.newLoaders()
	}
	return err
}
