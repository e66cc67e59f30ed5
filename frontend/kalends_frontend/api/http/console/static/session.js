// What this tab remembers across a reload: its database, zone, draft and credentials.

function remembered(name) {
  return {
    get: () => sessionStorage.getItem(`kalends.${name}`) ?? "",
    set: (value) => sessionStorage.setItem(`kalends.${name}`, value),
    enumerable: true,
  };
}

export const session = Object.defineProperties(
  {
    /** The zone of the chosen database, which holds while `zone` is empty. */
    databaseZone: "UTC",
  },
  {
    database: remembered("database"),
    zone: remembered("zone"),
    draft: remembered("draft"),
    authorization: remembered("authorization"),
  },
);

export function sessionZone() {
  return session.zone || session.databaseZone;
}
