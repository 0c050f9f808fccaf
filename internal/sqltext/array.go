package sqltext

import "strings"

// array reads the "(…)" after ANY. It returns the elements of ARRAY[…], or else one operand that is the whole array.
func (s source) array(ts tokens) (operands []Operand, whole bool) {
	inside, ok := ts.unwrap()
	if !ok {
		return nil, false
	}
	value, target := cutCast(inside)
	cast := NoCast
	if target != nil {
		element, brackets := target.until("[")
		cast = s.exactCast(element)
		if cast == NoCast || len(brackets) != 2 {
			return nil, false
		}
	}
	isList := value.at(0).is("array") && value.at(1).is("[") && value.after(1) == len(value)
	if !isList {
		array := operand(value)
		array.Cast = cast
		return []Operand{array}, true
	}
	for _, item := range value[2 : len(value)-1].split(",") {
		element := s.castOperand(item)
		if element.Cast == NoCast {
			element.Cast = cast
		} else if cast != NoCast && cast != element.Cast {
			return nil, false
		}
		operands = append(operands, element)
	}
	return operands, false
}

// ArrayElements returns the strings and nils in PostgreSQL's text of an array, such as
// {1,"a b",NULL}. It fails on more than one dimension, and on what no driver writes.
func ArrayElements(array string) (elements []any, ok bool) {
	if array == "{}" {
		return nil, true
	}
	rest, ok := strings.CutPrefix(array, "{")
	for ok {
		var element any
		element, rest = cutElement(rest)
		elements = append(elements, element)
		if rest == "}" {
			return elements, true
		}
		rest, ok = strings.CutPrefix(rest, ",")
	}
	return nil, false
}

// cutElement returns the first element and what follows it, which is empty if there is no element.
func cutElement(list string) (element any, rest string) {
	if !strings.HasPrefix(list, `"`) {
		n := strings.IndexAny(list, ",{}\"\\ \t\n\r\v\f")
		if n <= 0 {
			return nil, ""
		}
		if Lower(list[:n]) == "null" {
			return nil, list[n:]
		}
		return list[:n], list[n:]
	}
	var unescaped []byte
	for i := 1; i < len(list)-1; i++ {
		if list[i] == '"' {
			return string(unescaped), list[i+1:]
		}
		if list[i] == '\\' {
			i++
		}
		unescaped = append(unescaped, list[i])
	}
	return nil, ""
}
