// Package testmodels is the cast of models that kasket's tests share. It is no
// part of the library's API.
package testmodels

import (
	"database/sql"
	"database/sql/driver"
	"fmt"
	"strings"
	"time"

	"github.com/google/uuid"
	"gorm.io/gorm"
	"gorm.io/gorm/schema"
)

// Account is soft-deleted, and has an association of each kind.
type Account struct {
	gorm.Model
	Subdomain string `gorm:"size:100;uniqueIndex" kasket:"index"`
	Name      string `gorm:"size:100"`
	Credits   int64
	Profile   *Profile
	Blogs     []Blog
	Pictures  []Picture `gorm:"polymorphic:Owner"`
}

// Owned gives its index to the structs that embed it.
type Owned struct {
	AccountID uint `gorm:"index" kasket:"index"`
}

// Profile belongs to one account.
type Profile struct {
	ID int64
	Owned
	Bio string
}

// Blog has posts.
type Blog struct {
	ID int64
	Owned
	Title string `gorm:"size:100"`
	Posts []Post `gorm:"constraint:-"`
}

// Post has a single and two overlapping indexes.
type Post struct {
	ID        int64
	Slug      string `gorm:"size:100;index" kasket:"index"`
	BlogID    int64  `gorm:"index" kasket:"index;index:feed"`
	State     string `gorm:"size:20" kasket:"index:feed"`
	Title     string `gorm:"size:100"`
	Views     int64
	UpdatedAt time.Time
	Blog      *Blog     `gorm:"constraint:-"`
	Comments  []Comment `gorm:"constraint:OnDelete:CASCADE"`
	Tags      []Tag     `gorm:"many2many:post_tags;constraint:OnDelete:CASCADE"`
}

// Comment goes when its post does.
type Comment struct {
	ID     int64
	PostID int64  `kasket:"index"`
	Body   string `gorm:"size:100"`
}

// Tag has no kasket tag, so it is cached only where it is listed.
type Tag struct {
	ID   int64
	Name string `gorm:"size:100;uniqueIndex"`
}

// Picture is polymorphic.
type Picture struct {
	ID        int64
	OwnerID   uint   `kasket:"index:owner"`
	OwnerType string `gorm:"size:50" kasket:"index:owner"`
	URL       string `gorm:"size:100"`
}

// Country has a string for its primary key.
type Country struct {
	Code      string `gorm:"primaryKey;size:10"`
	Name      string `gorm:"size:100"`
	Continent string `gorm:"size:20" kasket:"index"`
}

// Device has a UUID for its primary key.
type Device struct {
	ID   UUID   `gorm:"primaryKey" kasket:"index"`
	Name string `gorm:"size:100"`
}

// UUID is stored in the server's own type where GORM can migrate one.
type UUID struct{ uuid.UUID }

// GormDataType implements schema.GormDataTypeInterface.
func (UUID) GormDataType() string { return "string" }

// GormDBDataType implements migrator.GormDataTypeInterface.
func (UUID) GormDBDataType(db *gorm.DB, _ *schema.Field) string {
	if db.Name() == "mysql" {
		return "char(36)"
	}
	return "uuid"
}

// Membership has a composite primary key.
type Membership struct {
	AccountID int64  `gorm:"primaryKey;autoIncrement:false" kasket:"index"`
	UserID    int64  `gorm:"primaryKey;autoIncrement:false"`
	Role      string `gorm:"size:20"`
}

// Plan is reference data.
type Plan struct {
	ID    int64
	Code  string `gorm:"size:20;uniqueIndex" kasket:"index"`
	Tier  int64  `gorm:"index" kasket:"index"`
	Price int64
}

// Document keeps its drafts out of the cache, and counts its AfterFind calls.
type Document struct {
	ID       int64
	FolderID int64 `kasket:"index"`
	Draft    bool
	Title    string `gorm:"size:100"`
	Finds    int    `gorm:"-"`
}

// KasketCacheable vetoes drafts.
func (d *Document) KasketCacheable() bool { return !d.Draft }

// AfterFind changes the row, which must not reach the cache.
func (d *Document) AfterFind(*gorm.DB) error {
	d.Finds++
	d.Title += "!"
	return nil
}

// Specimen has a field of each awkward kind, and an index on several.
type Specimen struct {
	ID       int64
	Number   *int64     `kasket:"index"`
	Flag     *bool      `kasket:"index"`
	Label    *string    `gorm:"size:50" kasket:"index"`
	Digest   []byte     `gorm:"size:32" kasket:"index"`
	Day      *time.Time `kasket:"index"`
	Small    int8
	Unsigned uint32
	Ratio    float64
	Single   float32
	Money    string `gorm:"type:decimal(12,2);default:0"`
	Done     bool
	Text     string
	Blob     []byte
	At       time.Time
	Note     sql.NullString
	Level    Level
	Words    Words             `gorm:"size:200"`
	Settings map[string]string `gorm:"serializer:json"`
	Hidden   string            `json:"-" msgpack:"-"`
}

// Level is a named integer.
type Level int16

// Words is a sql.Scanner.
type Words []string

// GormDataType implements schema.GormDataTypeInterface.
func (Words) GormDataType() string { return "string" }

// Value implements driver.Valuer.
func (w Words) Value() (driver.Value, error) {
	if w == nil {
		return nil, nil
	}
	return strings.Join(w, " "), nil
}

// Scan implements sql.Scanner.
func (w *Words) Scan(value any) error {
	*w = strings.Fields(fmt.Sprintf("%s", value))
	return nil
}

// Shipment has an embedded pointer.
type Shipment struct {
	ID int64 `kasket:"index"`
	*Address
}

// Address is embedded in a Shipment.
type Address struct {
	City string `gorm:"size:50"`
}

// All returns one of each model, in an order in which they can be migrated.
func All() []any {
	return []any{
		&Account{}, &Profile{}, &Blog{}, &Post{}, &Comment{}, &Tag{}, &Picture{}, &Country{},
		&Device{}, &Membership{}, &Plan{}, &Document{}, &Specimen{}, &Shipment{},
	}
}
