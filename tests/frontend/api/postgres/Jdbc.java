import java.math.BigDecimal;
import java.sql.*;
import java.time.*;
import java.util.*;

/** Uses pgJDBC as a program and a database browser would, and prints what it finds. */
public class Jdbc {
    public static void main(String[] arguments) throws Exception {
        try (Connection connection = DriverManager.getConnection(arguments[0])) {
            browse(connection.getMetaData());
            query(connection);
            write(connection);
        }
    }

    static void browse(DatabaseMetaData about) throws SQLException {
        print("schemas", about.getSchemas(null, "bill%"), "TABLE_SCHEM");
        print("tables", about.getTables(null, "billing", "%", new String[] {"TABLE"}), "TABLE_NAME");
        print("columns", about.getColumns(null, "billing", "meter", "%"),
            "ORDINAL_POSITION", "COLUMN_NAME", "TYPE_NAME", "IS_NULLABLE", "REMARKS");
        print("scale", about.getColumns(null, null, "meter", "kwh"), "COLUMN_SIZE", "DECIMAL_DIGITS");
        print("keys", about.getPrimaryKeys(null, "billing", "meter"), "COLUMN_NAME");
        print("keys", about.getImportedKeys(null, "billing", "meter"), "FK_NAME");
        print("keys", about.getIndexInfo(null, "billing", "meter", false, true), "INDEX_NAME");
        print("keys", about.getFunctions(null, null, "%"), "FUNCTION_NAME");
        System.out.println("types " + about.getTypeInfo().next() + " " + about.getMaxTableNameLength());
    }

    static void query(Connection connection) throws SQLException {
        PreparedStatement sum = connection.prepareStatement(
            "SELECT min(time), sum(kwh), avg(volts), count(*) FROM meter"
            + " WHERE site = ? AND time >= ? AND time < ? AND kwh > ?");
        Set<String> answers = new HashSet<>();
        for (int round = 0; round < 8; round++) {  // From the fifth, it is prepared and binary.
            sum.setString(1, "a");
            sum.setTimestamp(2, Timestamp.valueOf("2024-03-31 00:00:00"));
            sum.setObject(3, OffsetDateTime.parse("2024-04-01T00:00:00+02:00"));
            sum.setBigDecimal(4, new BigDecimal("1.25"));
            ResultSet row = sum.executeQuery();
            row.next();
            answers.add(row.getTimestamp(1).toInstant() + " " + row.getBigDecimal(2) + " "
                + row.getDouble(3) + " " + row.getLong(4));
        }
        System.out.println("day " + answers);

        connection.setAutoCommit(false);
        Statement all = connection.createStatement();
        all.setFetchSize(500);
        int count = 0;
        for (ResultSet rows = all.executeQuery("SELECT * FROM meter"); rows.next();) count++;
        connection.commit();
        System.out.println("fetched " + count + " " + connection.isValid(60));
    }

    static void write(Connection connection) throws SQLException {
        PreparedStatement insert = connection.prepareStatement("INSERT INTO \"Odd Name\" VALUES (?, ?)");
        for (int id = 0; id < 3; id++) {
            insert.setInt(1, id);
            insert.setBoolean(2, true);
            insert.addBatch();
        }
        System.out.println("batch " + Arrays.toString(insert.executeBatch()));
        try {
            connection.rollback();
        } catch (SQLException refusal) {
            System.out.println("rollback " + refusal.getSQLState());
        }
    }

    static void print(String title, ResultSet rows, String... columns) throws SQLException {
        List<String> cells = new ArrayList<>();
        while (rows.next()) for (String column : columns) cells.add(rows.getString(column));
        System.out.println(title + " " + cells);
    }
}
