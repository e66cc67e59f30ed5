# INFLUXDB EXPORT: 1677-09-21T00:12:43Z - 2262-04-11T23:47:16Z
# DDL
CREATE DATABASE plant WITH NAME autogen
# DML
# CONTEXT-DATABASE:plant
# CONTEXT-RETENTION-POLICY:autogen
# writing tsm data
pump,hall=north,unit=p1 bar=2.5 1714521600000000000
pump,hall=north,unit=p1 bar=3.5 1714523400000000000
pump,hall=north,unit=p1 bar=4 1714528800000000000
pump,hall=north,unit=p1 litres=100i 1714521600000000000
pump,hall=north,unit=p1 litres=160i 1714523400000000000
pump,hall=north,unit=p1 litres=430i 1714528800000000000
pump,hall=south,unit=p2 bar=1.5 1714521600000000000
pump,hall=south,unit=p2 litres=20i 1714521600000000000
