package store

import (
	"context"
	"database/sql"
	"database/sql/driver"
)

// executor runs a transaction's writes through the driver itself. database/sql would copy the
// arguments of each, which is a kilobyte of garbage for every user in a flush.
type executor struct {
	conn  *sql.Conn // on which the transaction is open
	stmts map[string]driver.Stmt
	args  []driver.NamedValue
}

// exec reports whether the statement changed a row.
func (e *executor) exec(query string, args []any) (changed bool, err error) {
	e.args = e.args[:0]
	for i, arg := range args {
		value, err := driver.DefaultParameterConverter.ConvertValue(arg)
		if err != nil {
			return false, err
		}
		e.args = append(e.args, driver.NamedValue{Ordinal: i + 1, Value: value})
	}
	err = e.conn.Raw(func(conn any) (err error) {
		stmt := e.stmts[query]
		if stmt == nil {
			stmt, err = conn.(driver.Conn).Prepare(query)
			if err != nil {
				return err
			}
			e.stmts[query] = stmt
		}
		result, err := stmt.(driver.StmtExecContext).ExecContext(context.Background(), e.args)
		if err != nil {
			return err
		}
		rows, err := result.RowsAffected()
		changed = rows > 0
		return err
	})
	return changed, err
}

// close frees the statements, and gives the connection back. The transaction must have ended.
func (e *executor) close() {
	// These fail only by repeating an error that the transaction has had.
	_ = e.conn.Raw(func(any) error {
		for _, stmt := range e.stmts {
			_ = stmt.Close()
		}
		return nil
	})
	_ = e.conn.Close()
}
