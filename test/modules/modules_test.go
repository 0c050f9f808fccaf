// Package modules_test checks what adopting kasket brings into an application.
package modules_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

const kasket = "github.com/kasket-go/kasket"

// Patterns of module and package paths. The module of mattn's SQLite driver is
// not among them, since GORM's own go.mod may name it.
const (
	databases    = "mysql|postgres|pgx|lib/pq|modernc|libtnb|glebarez|dbresolver|go-redis"
	telemetry    = "prometheus|opentelemetry|opencensus"
	storeClients = "rueidis"
)

// application is the directory of a module outside the workspace.
type application string

// newApplication returns a tidy module that imports the packages from this checkout.
func newApplication(t *testing.T, imports ...string) application {
	checkout, err := filepath.Abs("../..")
	require.NoError(t, err)
	app := application(t.TempDir())
	source := "package main\n"
	for _, path := range imports {
		source += fmt.Sprintf("import _ %q\n", path)
	}
	require.NoError(t, os.WriteFile(filepath.Join(string(app), "main.go"), []byte(source), 0o600))

	app.goCommand(t, "mod", "init", "app")
	for _, module := range []string{"", "/kasketprom", "/follow/mysqlfollow", "/follow/pgfollow"} {
		app.goCommand(t, "mod", "edit", "-replace", kasket+module+"="+checkout+module)
	}
	app.goCommand(t, "mod", "tidy")
	return app
}

func (a application) goCommand(t *testing.T, args ...string) string {
	t.Helper()
	var stderr strings.Builder
	command := exec.CommandContext(t.Context(), "go", args...)
	command.Dir = string(a)
	command.Env = append(os.Environ(), "GOWORK=off")
	command.Stderr = &stderr
	output, err := command.Output()
	require.NoError(t, err, "go %s: %s", args, &stderr)
	return string(output)
}

// modules lists all whose versions kasket can raise, linked or not.
func (a application) modules(t *testing.T) string {
	return a.goCommand(t, "list", "-m", "-f", "{{.Path}}", "all")
}

func TestTheLibraryRequiresNoDriverOrTelemetry(t *testing.T) {
	app := newApplication(t, kasket, kasket+"/store/redisstore", kasket+"/store/memcachestore",
		kasket+"/store/gocachestore", kasket+"/store/memstore", kasket+"/store/storetest")
	modules := app.modules(t)
	require.Contains(t, modules, "gorm.io/gorm\n")
	require.NotRegexp(t, databases+"|"+telemetry, modules)
}

func TestKasketpromRequiresNoDriver(t *testing.T) {
	modules := newApplication(t, kasket+"/kasketprom").modules(t)
	require.Contains(t, modules, "github.com/prometheus/client_golang\n")
	require.NotRegexp(t, databases, modules)
}

func TestEachFollowerRequiresOnlyItsOwnDatabase(t *testing.T) {
	modules := newApplication(t, kasket+"/follow/pgfollow").modules(t)
	require.Contains(t, modules, "github.com/jackc/pgx/v5\n")
	require.NotRegexp(t, "mysql|"+telemetry, modules)

	modules = newApplication(t, kasket+"/follow/mysqlfollow").modules(t)
	require.Contains(t, modules, "github.com/go-mysql-org/go-mysql\n")
	require.NotRegexp(t, "pgx", modules)
}

func TestTheRootPackageLinksNoDriverOrClient(t *testing.T) {
	packages := newApplication(t, kasket).goCommand(t, "list", "-deps", ".")
	require.Contains(t, packages, "gorm.io/gorm\n")
	for path := range strings.FieldsSeq(packages) {
		if !strings.HasPrefix(path, kasket) {
			require.NotRegexp(t, databases+"|"+telemetry+"|"+storeClients+"|sqlite|testify", path)
		}
	}
}
