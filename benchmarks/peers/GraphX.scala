// PageRank in GraphX on a cached graph: GraphX FOLDER ITERATIONS. launch.py compiles and runs it.
// It prints the seconds, and the bytes by which its heap grew.

import java.io.{BufferedOutputStream, DataOutputStream, FileOutputStream}
import java.lang.management.{ManagementFactory, MemoryType}
import java.nio.ByteBuffer
import java.nio.file.{Files, Paths}
import org.apache.spark.graphx.{Edge, Graph, GraphXUtils}
import org.apache.spark.{SparkConf, SparkContext}
import scala.jdk.CollectionConverters._

object GraphX {
  def main(arguments: Array[String]): Unit = {
    val Array(folder, iterations) = arguments
    val cores = Runtime.getRuntime.availableProcessors
    val conf = new SparkConf().setMaster(s"local[$cores]").setAppName("pagerank")
      .set("spark.driver.host", "127.0.0.1").set("spark.driver.bindAddress", "127.0.0.1")
      .set("spark.ui.enabled", "false").set("spark.local.dir", folder)
      .set("spark.log.level", "ERROR")
    GraphXUtils.registerKryoClasses(conf)
    val spark = new SparkContext(conf)

    // One partition for each core copies the fewest vertices.
    val edges = spark.parallelize(0 until cores, cores).flatMap { part =>
      val ids = ByteBuffer.wrap(Files.readAllBytes(Paths.get(folder, "edges"))).asIntBuffer
      Iterator.range(part, ids.limit / 2, cores).map(e => Edge(ids.get(2 * e), ids.get(2 * e + 1), 1))
    }
    val graph = Graph.fromEdges(edges, 0).cache()
    graph.staticPageRank(2).vertices.count() // builds the graph, and warms the compiler

    System.gc()
    val heap = ManagementFactory.getMemoryPoolMXBeans.asScala.filter(_.getType == MemoryType.HEAP)
    heap.foreach(_.resetPeakUsage())
    val (before, started) = (heap.map(_.getUsage.getUsed).sum, System.nanoTime)
    val ranks = graph.staticPageRank(iterations.toInt).vertices
    ranks.count()
    val (seconds, peak) = ((System.nanoTime - started) / 1e9, heap.map(_.getPeakUsage.getUsed).sum)

    val out = new DataOutputStream(new BufferedOutputStream(new FileOutputStream(s"$folder/ranks")))
    ranks.collect().foreach { case (id, rank) => out.writeDouble(id.toDouble); out.writeDouble(rank) }
    out.close()
    spark.stop()
    println(s"$seconds ${peak - before}")
  }
}
