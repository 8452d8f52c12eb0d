<PAMDataset>
  <PAMRasterBand band="1">
    <CategoryNames>
      <Category>ground</Category>
      <Category>clarkia</Category>
      <Category>goldenrod</Category>
      <Category>lupine</Category>
      <Category>yarrow</Category>
    </CategoryNames>
  </PAMRasterBand>
</PAMDataset>