package main

import (
	"fmt"
	"go/ast"
	"path"
	"path/filepath"
	"reflect"
	"slices"
	"strconv"
	"strings"
)

const meta = "k8s.io/apimachinery/pkg/apis/meta/v1"

// The types whose two forms have nothing in common. The decoder knows each by this name.
var special = map[string]string{
	meta + ".Time":                                    "time",
	meta + ".MicroTime":                               "microtime",
	meta + ".FieldsV1":                                "json",
	"k8s.io/apimachinery/pkg/runtime.RawExtension":    "json",
	"k8s.io/apimachinery/pkg/api/resource.Quantity":   "quantity",
	"k8s.io/apimachinery/pkg/util/intstr.IntOrString": "intorstring",
}

// One line of the table. src/client/wire/table/schema.rs explains the words.
type field struct {
	name, shape, kind, whenEmpty string
}

// A table is what one release says of its kinds.
type table struct {
	source
	// From "apiVersion Kind" to the name of a message.
	kinds    map[string]string
	messages map[string]map[int]field
	// The messages that are being read, to notice one that holds itself.
	open []string
}

func read(root string) *table {
	t := &table{source: source{root, map[string]*goPackage{}}, kinds: map[string]string{}, messages: map[string]map[int]field{}}
	for _, folder := range must(filepath.Glob(filepath.Join(root, "k8s.io/api/*/v*"))) {
		importPath := must(filepath.Rel(root, folder))
		api := t.load(importPath)
		for name := range api.types {
			if _, canBeListed := api.types[name+"List"]; canBeListed && t.isObject(api.types[name]) {
				apiVersion := path.Join(api.group, path.Base(importPath))
				t.kinds[apiVersion+" "+name] = t.named(importPath, name)
			}
		}
	}
	t.kinds["meta.k8s.io/v1 PartialObjectMetadata"] = t.named(meta, "PartialObjectMetadata")
	return t
}

func (t *table) isObject(d declared) bool {
	structure, ok := d.expression.(*ast.StructType)
	return ok && slices.ContainsFunc(structure.Fields.List, func(f *ast.Field) bool { return embeds(f, "TypeMeta") })
}

func embeds(f *ast.Field, name string) bool {
	if selector, ok := f.Type.(*ast.SelectorExpr); ok {
		return f.Names == nil && selector.Sel.Name == name
	}
	identifier, ok := f.Type.(*ast.Ident)
	return ok && f.Names == nil && identifier.Name == name
}

// named gives the table's word for a type, and adds the messages that it needs.
func (t *table) named(importPath, name string) string {
	if slices.Contains([]string{"string", "bool", "int32", "int64"}, name) {
		return name
	}
	if word, ok := special[importPath+"."+name]; ok {
		return word
	}
	d, ok := t.load(importPath).types[name]
	if !ok || t.load(importPath).ownJSON[name] {
		panic(fmt.Sprintf("teach the decoder about %s.%s, which %v holds", importPath, name, t.open))
	}
	structure, isStruct := d.expression.(*ast.StructType)
	if !isStruct {
		return t.element(d, d.expression)
	}
	message := path.Base(path.Dir(importPath)) + "/" + path.Base(importPath) + "." + name
	if slices.Contains(t.open, message) {
		panic("the decoder's depth would have no limit, because " + message + " holds itself")
	}
	if t.messages[message] == nil {
		t.open = append(t.open, message)
		t.messages[message] = t.fields(d, structure)
		t.open = t.open[:len(t.open)-1]
	}
	return message
}

// element gives the word for what a field, a list or a map holds.
func (t *table) element(d declared, expression ast.Expr) string {
	list, isList := expression.(*ast.ArrayType)
	if !isList {
		return t.named(d.resolve(expression))
	}
	// Protobuf has no list within a list or a map, so any other than bytes is wrapped in a message.
	_, element := d.resolve(list.Elt)
	word, ok := map[string]string{"byte": "bytes", "string": "strings"}[element]
	if !ok {
		panic(fmt.Sprintf("teach the decoder about wrapped lists of %s, which %v holds", element, t.open))
	}
	return word
}

func (t *table) fields(d declared, structure *ast.StructType) map[int]field {
	fields := map[int]field{}
	for _, f := range structure.Fields.List {
		// The envelope has these.
		if embeds(f, "TypeMeta") {
			continue
		}
		tags := reflect.StructTag(must(strconv.Unquote(f.Tag.Value)))
		json, protobuf := strings.Split(tags.Get("json"), ","), strings.Split(tags.Get("protobuf"), ",")
		if len(protobuf) < 2 {
			panic(fmt.Sprintf("%s has no field number in %v", json[0], t.open))
		}
		number := must(strconv.Atoi(protobuf[1]))
		if _, isTaken := fields[number]; isTaken {
			panic(fmt.Sprintf("two fields have the number %d in %v", number, t.open))
		}
		fields[number] = t.field(d, f, json[0], json[1:])
	}
	return fields
}

func (t *table) field(d declared, f *ast.Field, name string, options []string) field {
	expression, isPointer := withoutStar(f.Type)
	d, expression = t.underlyingMapOrList(d, expression)
	result := field{name: name, shape: "one"}
	switch expression := expression.(type) {
	case *ast.MapType:
		result.shape, result.kind = "map", t.element(d, expression.Value)
	case *ast.ArrayType:
		if identifier, ok := expression.Elt.(*ast.Ident); ok && identifier.Name == "byte" {
			result.kind = "bytes"
		} else {
			result.shape, result.kind = "list", t.element(d, expression.Elt)
		}
	default:
		result.kind = t.element(d, expression)
	}
	if name == "" && f.Names == nil {
		return field{"-", "inline", result.kind, "unset"}
	} else if name == "" {
		result.name = f.Names[0].Name
	}

	omitEmpty := slices.Contains(options, "omitempty")
	canBeNil := isPointer || result.shape != "one" || result.kind == "bytes"
	// encoding/json never finds a struct empty.
	canBeEmpty := slices.Contains([]string{"string", "bool", "int32", "int64", "bytes"}, result.kind)
	switch {
	case slices.Contains(options, "omitzero") && !canBeNil, omitEmpty && canBeEmpty && !isPointer && result.shape == "one":
		result.whenEmpty = "omit"
	case canBeNil && (omitEmpty || slices.Contains(options, "omitzero")):
		result.whenEmpty = "unset"
	case canBeNil:
		result.whenEmpty = "null"
	default:
		result.whenEmpty = "keep"
	}
	return result
}

// underlyingMapOrList looks through a name such as ResourceList.
func (t *table) underlyingMapOrList(d declared, expression ast.Expr) (declared, ast.Expr) {
	switch expression.(type) {
	case *ast.Ident, *ast.SelectorExpr:
		importPath, name := d.resolve(expression)
		switch target := t.load(importPath).types[name]; target.expression.(type) {
		case *ast.MapType, *ast.ArrayType:
			return target, target.expression
		}
	}
	return d, expression
}
