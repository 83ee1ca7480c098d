<?xml version="1.0" encoding="UTF-8"?>
<!-- Names the Apache jars that run HBase, its Thrift gateway and ZooKeeper. It builds nothing. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>hama-ops</groupId>
  <artifactId>servers</artifactId>
  <version>1</version>
  <packaging>pom</packaging>

  <properties>
    <hbase.version>2.6.4-hadoop3</hbase.version>
    <gateway.version>2.6.1</gateway.version>
    <log4j.version>2.17.2</log4j.version>
  </properties>

  <dependencies>
    <dependency>
      <groupId>org.apache.hbase</groupId>
      <artifactId>hbase-server</artifactId>
      <version>${hbase.version}</version>
      <!-- Only the web pages, which are switched off, need this and its open version range. -->
      <exclusions>
        <exclusion>
          <groupId>org.glassfish.web</groupId>
          <artifactId>javax.servlet.jsp</artifactId>
        </exclusion>
      </exclusions>
    </dependency>
    <dependency>
      <groupId>org.apache.hbase</groupId>
      <artifactId>hbase-thrift</artifactId>
      <version>${gateway.version}</version>
      <!-- The gateway runs on the server's HBase and Hadoop jars, not on a second set. -->
      <exclusions>
        <exclusion>
          <groupId>org.apache.hbase</groupId>
          <artifactId>*</artifactId>
        </exclusion>
        <exclusion>
          <groupId>org.apache.hadoop</groupId>
          <artifactId>*</artifactId>
        </exclusion>
        <exclusion>
          <groupId>org.glassfish.web</groupId>
          <artifactId>javax.servlet.jsp</artifactId>
        </exclusion>
      </exclusions>
    </dependency>
    <!-- HBase leaves the choice of a logger to whoever runs it. -->
    <dependency>
      <groupId>org.apache.logging.log4j</groupId>
      <artifactId>log4j-core</artifactId>
      <version>${log4j.version}</version>
    </dependency>
    <dependency>
      <groupId>org.apache.logging.log4j</groupId>
      <artifactId>log4j-slf4j-impl</artifactId>
      <version>${log4j.version}</version>
    </dependency>
    <dependency>
      <groupId>org.apache.logging.log4j</groupId>
      <artifactId>log4j-1.2-api</artifactId>
      <version>${log4j.version}</version>
    </dependency>
  </dependencies>

  <build>
    <plugins>
      <plugin>
        <artifactId>maven-dependency-plugin</artifactId>
        <version>3.8.1</version>
        <configuration>
          <includeScope>runtime</includeScope>
          <excludeArtifactIds>reload4j,slf4j-reload4j,slf4j-log4j12,log4j,logback-classic,logback-core</excludeArtifactIds>
        </configuration>
      </plugin>
    </plugins>
  </build>
</project>
