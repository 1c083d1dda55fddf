package main

import (
	"go/ast"
	"go/parser"
	"go/token"
	"path"
	"path/filepath"
	"strconv"
	"strings"
)

// A source is the Go code of one release: a folder that holds k8s.io/api and k8s.io/apimachinery.
type source struct {
	root     string
	packages map[string]*goPackage
}

type goPackage struct {
	types map[string]declared
	// The constant GroupName, which each API package has.
	group string
	// The types that write their own JSON.
	ownJSON map[string]bool
}

// A declared type, with what is needed to understand the names in it.
type declared struct {
	expression ast.Expr
	inPackage  string
	file       *ast.File
}

func (s *source) load(importPath string) *goPackage {
	if loaded, ok := s.packages[importPath]; ok {
		return loaded
	}
	loaded := &goPackage{types: map[string]declared{}, ownJSON: map[string]bool{}}
	for _, name := range must(filepath.Glob(filepath.Join(s.root, importPath, "*.go"))) {
		if strings.HasSuffix(name, "_test.go") || strings.Contains(filepath.Base(name), "generated") {
			continue
		}
		file := must(parser.ParseFile(token.NewFileSet(), name, nil, parser.SkipObjectResolution))
		ast.Inspect(file, func(node ast.Node) bool {
			switch node := node.(type) {
			case *ast.TypeSpec:
				loaded.types[node.Name.Name] = declared{node.Type, importPath, file}
			case *ast.ValueSpec:
				if node.Names[0].Name == "GroupName" {
					loaded.group = must(strconv.Unquote(node.Values[0].(*ast.BasicLit).Value))
				}
			case *ast.FuncDecl:
				if node.Name.Name == "MarshalJSON" && node.Recv != nil {
					receiver, _ := withoutStar(node.Recv.List[0].Type)
					loaded.ownJSON[receiver.(*ast.Ident).Name] = true
				}
				return false
			}
			return true
		})
	}
	s.packages[importPath] = loaded
	return loaded
}

// resolve gives the package and the name that a type name stands for where it is written.
func (d declared) resolve(name ast.Expr) (string, string) {
	selector, isQualified := name.(*ast.SelectorExpr)
	if !isQualified {
		return d.inPackage, name.(*ast.Ident).Name
	}
	for _, imported := range d.file.Imports {
		importPath := must(strconv.Unquote(imported.Path.Value))
		alias := path.Base(importPath)
		if imported.Name != nil {
			alias = imported.Name.Name
		}
		if alias == selector.X.(*ast.Ident).Name {
			return importPath, selector.Sel.Name
		}
	}
	panic("no import for " + selector.Sel.Name + " in " + d.inPackage)
}

func withoutStar(expression ast.Expr) (ast.Expr, bool) {
	if star, ok := expression.(*ast.StarExpr); ok {
		return star.X, true
	}
	return expression, false
}
