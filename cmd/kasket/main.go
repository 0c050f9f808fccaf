// Kasket inspects, flushes and pauses the cache of running applications, for which it
// needs only their database. It can also run a follower: see kasket --help.
package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"time"

	"github.com/spf13/pflag"
)

const usage = `kasket controls the cache of every process that uses a database.

Usage:
  kasket [flags] <command> [arguments]

Commands:
  status                                show what is cached, and whether caching is paused
  flush [table...]                      expire the tables, or everything; "(computed)"
                                        names the values of Fetch
  invalidate <table> <column=value>...  expire rows that were changed outside the
                                        application, along with the rest of their table
  pause                                 send all reads to the database until resume
  resume                                start caching again
  follow                                expire what anyone changes, until interrupted
  follow --setup                        print the SQL that following needs
  follow --off                          end following, once no follower is running
  ddl                                   print the SQL that creates the control table

Once flush, invalidate or pause has succeeded, no process serves the old entries.

Flags:
  --database URL      the primary database (default $KASKET_DATABASE_URL, then $DATABASE_URL):
                        postgres://user:password@host:5432/name   or postgresql://
                        mysql://user:password@host:3306/name      or mariadb://
                        sqlite:path/to/app.db                     or file:
  --dialect NAME      for ddl without a database: postgres, mysql, mariadb or sqlite
  --store URL         for follow: the applications' store (default $KASKET_STORE_URL):
                        redis://host:6379   or rediss://, or memcached://host:11211,host:11211
  --namespace NAME    for follow: the applications' Config.Namespace
  --json              print the result as JSON
  --timeout DURATION  give up after this long, except while following (default 30s)
  -h, --help          print this text

Exit status: 0 for success, 1 for a failure, 2 for a mistake in usage.
`

const (
	exitOK = iota
	exitFailure
	exitUsage
)

func main() { os.Exit(run(context.Background(), os.Args[1:], os.Getenv, os.Stdout, os.Stderr)) }

// options holds the flags.
type options struct {
	database, dialect string
	json, help        bool
	timeout           time.Duration

	// These are for follow.
	store, namespace string
	setup, off       bool
}

// report is the result of a command. Its JSON is that of its fields.
type report interface{ text() string }

// usageError is a mistake in the command line.
type usageError struct{ error }

func misuse(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

func run(ctx context.Context, args []string, getenv func(string) string, stdout, stderr io.Writer) int {
	if len(args) == 0 {
		fmt.Fprint(stderr, usage)
		return exitUsage
	}
	err := execute(ctx, args, getenv, stdout)
	if err == nil {
		return exitOK
	}
	fmt.Fprintln(stderr, "kasket:", redact(err.Error()))
	if errors.As(err, new(usageError)) {
		fmt.Fprintln(stderr, `Run "kasket --help" for usage.`)
		return exitUsage
	}
	return exitFailure
}

func execute(ctx context.Context, args []string, getenv func(string) string, stdout io.Writer) error {
	opts, args, err := parseFlags(args, getenv)
	switch {
	case err != nil:
		return err
	case opts.help || len(args) > 0 && args[0] == "help":
		_, err = io.WriteString(stdout, usage)
		return err
	case len(args) == 0:
		return misuse("no command was given")
	case args[0] != "follow" && (opts.setup || opts.off || opts.namespace != ""):
		return misuse("--setup, --off and --namespace are only for follow")
	case opts.setup && opts.off:
		return misuse("--setup and --off exclude each other")
	case args[0] == "follow" && len(args) == 1 && !opts.setup && !opts.off:
		return keepFollowing(ctx, opts, stdout)
	}
	ctx, cancel := context.WithTimeout(ctx, opts.timeout)
	defer cancel()
	result, err := dispatch(ctx, opts, args[0], args[1:])
	switch {
	case err != nil && ctx.Err() != nil:
		return fmt.Errorf("gave up after %v: %w", opts.timeout, err)
	case err != nil:
		return err
	case opts.json:
		encoder := json.NewEncoder(stdout)
		encoder.SetIndent("", "  ")
		return encoder.Encode(result)
	}
	_, err = io.WriteString(stdout, result.text())
	return err
}

func parseFlags(args []string, getenv func(string) string) (opts options, rest []string, err error) {
	flags := pflag.NewFlagSet("kasket", pflag.ContinueOnError)
	flags.SetOutput(io.Discard)
	flags.StringVar(&opts.database, "database", cmp.Or(getenv("KASKET_DATABASE_URL"), getenv("DATABASE_URL")), "")
	flags.StringVar(&opts.dialect, "dialect", "", "")
	flags.StringVar(&opts.store, "store", getenv("KASKET_STORE_URL"), "")
	flags.StringVar(&opts.namespace, "namespace", "", "")
	flags.BoolVar(&opts.setup, "setup", false, "")
	flags.BoolVar(&opts.off, "off", false, "")
	flags.BoolVar(&opts.json, "json", false, "")
	flags.DurationVar(&opts.timeout, "timeout", 30*time.Second, "")
	flags.BoolVarP(&opts.help, "help", "h", false, "")
	if err := flags.Parse(args); err != nil {
		return opts, nil, usageError{err}
	}
	if opts.timeout <= 0 {
		return opts, nil, misuse("--timeout must be positive")
	}
	return opts, flags.Args(), nil
}

// password matches from where a URL or a DSN starts its password. Where that ends cannot be told.
var password = regexp.MustCompile(`(?is)(://[^:/]*:|password=).*|(:)\S+@.*`)

// redact is for errors that quote an argument, which may be a misplaced URL.
func redact(message string) string { return password.ReplaceAllString(message, "$1$2...") }
