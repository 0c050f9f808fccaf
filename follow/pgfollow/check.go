package pgfollow

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/kasket-go/kasket/follow"
)

const setWALLevel = "ALTER SYSTEM SET wal_level = logical; -- and restart the server"

func allowReplication(user string) string { return "ALTER ROLE " + user + " REPLICATION;" }

func (s *stream) Check(ctx context.Context) error {
	var (
		level, user             string
		isStandby, mayReplicate bool
	)
	err := s.db.QueryRowContext(ctx, `
		SELECT current_setting('wal_level'), quote_ident(rolname), pg_is_in_recovery(), rolsuper OR rolreplication
			OR EXISTS (SELECT FROM pg_roles r WHERE r.rolname = 'rds_replication' AND pg_has_role(r.oid, 'MEMBER'))
		FROM pg_roles WHERE rolname = current_user`).Scan(&level, &user, &isStandby, &mayReplicate)
	switch {
	case err != nil:
		return err
	case isStandby:
		return errors.New("the server is a standby; connect to the primary")
	case level != "logical":
		return needs("wal_level is "+level, setWALLevel)
	case !mayReplicate:
		return needs("the user may not replicate", allowReplication(user))
	}
	if err := s.checkStandbyNames(ctx); err != nil {
		return err
	}
	return s.publication.ensure(ctx)
}

// namesFollower matches a synchronous_standby_names under which the follower would count.
var namesFollower = regexp.MustCompile(`(?i)\*|\b` + applicationName + `\b`)

// checkStandbyNames fails if commits could take the follower's word that they are safe.
func (s *stream) checkStandbyNames(ctx context.Context) error {
	var names string
	if err := s.db.QueryRowContext(ctx, "SHOW synchronous_standby_names").Scan(&names); err != nil {
		return err
	}
	if namesFollower.MatchString(names) {
		return needs(fmt.Sprintf("synchronous_standby_names is '%s', which would make the follower a synchronous "+
			"standby, so it must name the real ones", names),
			"ALTER SYSTEM SET synchronous_standby_names = 'FIRST 1 (standby1, standby2)';\nSELECT pg_reload_conf();")
	}
	return nil
}

func (s *stream) Setup(ctx context.Context, tables []follow.Table) (string, error) {
	user, err := s.User(ctx)
	if err != nil {
		return "", err
	}
	p := s.publication
	parts, err := p.survey(ctx, tables)
	if err != nil {
		return "", err
	}
	exists, err := p.exists(ctx)
	if err != nil {
		return "", err
	}
	lines := []string{setWALLevel, allowReplication(user)}
	if !exists {
		lines = append(lines, p.createSQL()+";")
	}
	listed := map[follow.Table]bool{p.control: true}
	for _, part := range parts {
		if part.isMissing() && !listed[part.name] {
			listed[part.name] = true
			lines = append(lines, p.alterSQL("ADD", part.name)+";")
		}
	}
	return strings.Join(lines, "\n"), nil
}

func (s *stream) Teardown(ctx context.Context) error {
	drop := "DROP PUBLICATION IF EXISTS " + s.publication.quoted()
	if _, err := s.db.ExecContext(ctx, drop); err != nil {
		return needs(fmt.Sprintf("the publication cannot be dropped (%v)", err), drop+";")
	}
	return nil
}
