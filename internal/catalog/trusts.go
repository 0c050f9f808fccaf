package catalog

// Trusts reports whether values of a MySQL collation are told apart.
func Trusts(collation string) bool { return mysqlEquality("varchar", collation) != unknown }
