package catalog

// Trusts reports whether values of a MySQL collation are told apart.
func Trusts(collation string) bool { return mysql{}.equality("varchar", collation, "") != unknown }
